"Like an HDF5 dataset, it is no AbstractArray. It notes its boxes, and yields as I/O does."
mutable struct Dataset
    values::Array
    boxes::Vector{Any}
    failure::Any
end

Dataset(values) = Dataset(copy(values), [], nothing)
Base.size(dataset::Dataset) = size(dataset.values)
Base.eltype(dataset::Dataset) = eltype(dataset.values)

function visit(dataset::Dataset, ranges)
    isnothing(dataset.failure) || throw(dataset.failure)
    push!(dataset.boxes, ranges)
    yield()
    ranges
end

Base.getindex(dataset::Dataset, ranges...) = dataset.values[visit(dataset, ranges)...]
Base.setindex!(dataset::Dataset, box, ranges...) = dataset.values[visit(dataset, ranges)...] = box

@testset "stores are streamed" begin
    T, M = rand(ComplexF64, 60, 40, 30), rand(40, 20)
    expected = einsum("ijk,jl->lik", conj(T), M)
    for place in [(devices = "cpu", host_memory = "512KiB"), (; TINY..., host_memory = "512KiB")]
        source, out = Dataset(T), Dataset(zero(expected))
        store = Einfold.Store(source; chunks = (20, 10, 5))
        einsum!(Einfold.Store(out), "ijk,jl->lik", conjugated(store), M; place...)
        @test out.values ≈ expected
        @test maximum(box -> prod(length, box), source.boxes) < length(T) ÷ 4
    end
    @test einsum("i,", Einfold.Store(1:3), Einfold.Store(fill(2))) == [2, 4, 6]
    @test einsum!(Einfold.Store(fill(0)), "i->", 1:3).array[] == 6
    square = Dataset(M[1:20, :])
    einsum!(Einfold.Store(square), "ij->ji", Einfold.Store(square); beta = 1, TINY...)
    @test square.values == M[1:20, :] + M[1:20, :]'
end

@testset "stores in factorizations" begin
    batch = rand(9, 5, 2, 3)
    Q, R = Dataset(zeros(9, 5, 2, 3)), zeros(5, 5, 2, 3)
    Einfold.qr!(Einfold.Store(Q), R, Einfold.Store(Dataset(batch)))
    @test einsum("ijab,jkab->ikab", Q.values, R) ≈ batch
    @test einsum("ijx,xab->ijab", decompose("ijab->ijx,xab", Einfold.Store(Dataset(batch)))...) ≈ batch
end

# @test_throws lets an InterruptException pass.
thrown_by(work) = try work() catch failure failure end

@testset "a store's exception is rethrown" begin
    dataset = Dataset(ones(4, 4))
    for failure in (KeyError(:chunk), InterruptException())
        dataset.failure = failure
        @test thrown_by(() -> einsum("ij->", Einfold.Store(dataset))) === failure
        @test thrown_by(() -> einsum!(Einfold.Store(dataset), "ij->ij", ones(4, 4))) === failure
    end
    dataset.failure = nothing
    @test einsum("ij->", Einfold.Store(dataset)) == 16
    @test_throws "2 dimensions" Einfold.Store(dataset; chunks = (2,))
end
