"""
einsum and dense factorizations for tensors that do not fit, on CPUs and GPUs.

See [`einsum`](@ref), [`einsum!`](@ref), [`Einfold.plan`](@ref), [`value_and_grad`](@ref), [`eigh`](@ref),
[`decompose`](@ref) and [`Einfold.doctor`](@ref). The factorizations whose names LinearAlgebra has
are not exported: call them as `Einfold.svd`.
"""
module Einfold

using Base.Broadcast: Broadcasted
import Libdl
import LinearAlgebra
using LinearAlgebra: Adjoint, Hermitian, LowerTriangular, Symmetric, Transpose, UnitLowerTriangular,
                     UnitUpperTriangular, UpperTriangular

export einsum, einsum!, conjugated, value_and_grad
export eigh, eigh!, eigh_apply, eigvalsh, eigvalsh!, decompose, contract_decompose

include("library.jl")
include("tensors.jl")
include("stores.jl")
include("sparse.jl")
include("options.jl")
include("structure.jl")
include("json.jl")
include("reports.jl")
include("einsum.jl")
include("resident.jl")
include("gradient.jl")
include("linalg.jl")
include("decompose.jl")

function __init__()
    global libeinfold = find_library()
    forward_warnings()
end

end
