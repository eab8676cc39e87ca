# Sparse operands: the library reads the caller's coordinates and values where they are.

"""
    Einfold.Sparse(indices, values, size)

A sparse operand of any dimension. `indices` has a vector for each dimension, as `(I, J)` for
`sparse(I, J, V)`. Entries may come in any order, and those with the same indices add up.

A `SparseMatrixCSC` or a `SparseVector` is an operand as it is.
"""
struct Sparse{I<:Integer}
    indices::Vector{Union{Vector{I},Nothing}}  # nothing for the dimension that has `starts`
    starts::Union{Vector{I},Nothing}
    values::Vector
    size::Vector{Int64}
    count::Int64
end

function Sparse(indices, values::AbstractVector, size)
    length(indices) == length(size) && all(vector -> length(vector) == length(values), indices) ||
        throw(DimensionMismatch("a sparse tensor of size $(Tuple(size)) with $(length(values)) values needs " *
                                "$(length(size)) vectors of that many indices, not of $(map(length, indices))."))
    I = mapreduce(eltype, promote_type, indices; init = Int8)
    I <: Integer || throw(ArgumentError("the indices of a sparse tensor are $I, but must be integers."))
    Sparse{I}([convert(Vector{I}, vector) for vector in indices], nothing,
              convert(Vector{eltype(values)}, values), Int64[size...], length(values))
end

Base.size(sparse::Sparse) = Tuple(sparse.size)

# As for a store, the strides number the dimensions.
operand_tensor(sparse::Sparse) =
    Tensor(sparse, C_NULL, type_number(eltype(sparse.values)), sparse.size, eachindex(sparse.size), nothing, false)

output_tensor(::Sparse) =
    throw(ArgumentError("an output is sparse, but results are dense. Give it an array, a path or an Einfold.Store."))

# The array as a sparse tensor, or `nothing`. Names tell the types, so that SparseArrays need not be loaded.
function as_sparse(@nospecialize(array::AbstractArray))
    nameof(parentmodule(typeof(array))) == :SparseArrays || return nothing
    name = nameof(typeof(array))
    name == :SparseVector && return operand_tensor(Sparse((array.nzind,), array.nzval, size(array)))
    name == :SparseMatrixCSC || return nothing
    count = min(array.colptr[end] - 1, length(array.rowval), length(array.nzval))
    operand_tensor(Sparse{eltype(array.rowval)}([array.rowval, nothing], array.colptr, array.nzval,
                                                Int64[size(array)...], count))
end

function as_sparse(@nospecialize(array::Union{Transpose,Adjoint}))
    tensor = ndims(parent(array)) == 2 && eltype(array) <: Number ? as_sparse(parent(array)) : nothing
    isnothing(tensor) && return nothing
    array isa Adjoint ? flipped(permuted(tensor, [2, 1])) : permuted(tensor, [2, 1])
end

# It begins as einfold_sparse does.
mutable struct CSparse
    size::Csize_t
    count::Int64
    values::Ptr{Cvoid}
    indices::Ptr{Ptr{Cvoid}}
    index_dtype::Int32
    first_index::Int32
    starts::Ptr{Cvoid}
    addresses::Vector{Ptr{Cvoid}}
end

function CSparse(tensor::Tensor, sparse::Sparse{I} = tensor.owner) where {I}
    address(vector) = isnothing(vector) ? C_NULL : pointer(vector)
    addresses = Ptr{Cvoid}[address(vector) for vector in sparse.indices[tensor.strides]]
    CSparse(fieldoffset(CSparse, 8), sparse.count, pointer(sparse.values), pointer(addresses),
            type_number(I), 1, address(sparse.starts), addresses)
end
