using Einfold, LinearAlgebra, Mmap, Random, Test

Random.seed!(0)

const TINY = (devices = "sim:3", device_memory = "64KiB")
const PLACES = [(devices = "cpu", device_memory = "1GiB"), TINY]

"Runs Julia with this package, and returns what it prints."
run_julia(code) =
    read(`$(Base.julia_cmd()) --startup-file=no --project=$(Base.active_project()) -e $code`, String)

@testset "Einfold" begin
    include("einsum.jl")
    include("resident.jl")
    include("gradient.jl")
    include("linalg.jl")
    include("decompose.jl")
    include("stores.jl")
    include("sparse.jl")
    include("process.jl")
    include("structure.jl")
    include("release.jl")
end
