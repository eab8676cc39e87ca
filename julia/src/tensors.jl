# Julia's arrays as the library's tensors, without copies.

# By the numbers of einfold_dtype, from 0. Julia has no bfloat16.
const ELEMENT_TYPES = DataType[Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16,
                               Nothing, Float32, Float64, ComplexF32, ComplexF64]

function type_number(T)
    position = T === Nothing ? nothing : findfirst(==(T), ELEMENT_TYPES)
    isnothing(position) && throw(ArgumentError(
        "the element type $T is not supported. Use Bool, integers up to 64 bits, or real or " *
        "complex floats up to double precision."))
    position - 1
end

struct CTensor
    size::Csize_t
    data::Ptr{Cvoid}
    shape::Ptr{Int64}
    strides::Ptr{Int64}
    rank::Int32
    dtype::Int32
    place::Int32
    device::Int32
    path::Ptr{UInt8}
    whole_shape::Ptr{Int64}
    origin::Ptr{Int64}
    conjugated::Int64
    store::Ptr{Cvoid}
    symmetry::Ptr{UInt8}
    packed::Ptr{Cvoid}
    sparse::Ptr{Cvoid}
end

blank_tensor() = CTensor(sizeof(CTensor), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
element_type(tensor::CTensor) = ELEMENT_TYPES[tensor.dtype+1]
shape_of(tensor::CTensor) = Int[unsafe_load(tensor.shape, axis) for axis in 1:tensor.rank]

"An array, a file, a store or only a shape. Its `CTensor` is valid while it is preserved."
struct Tensor
    owner::Any
    data::Ptr{Cvoid}
    dtype::Int32
    shape::Vector{Int64}
    strides::Vector{Int64}
    path::Union{String,Nothing}
    conjugated::Bool
end

function CTensor(tensor::Tensor, store = nothing)
    is_file = !isnothing(tensor.path)
    CTensor(sizeof(CTensor), tensor.data, pointer(tensor.shape), pointer(tensor.strides),
            length(tensor.shape), tensor.dtype, is_file, 0, is_file ? pointer(tensor.path) : C_NULL,
            C_NULL, C_NULL, tensor.conjugated, store isa CStore ? store.user_data : C_NULL,
            C_NULL, C_NULL, store isa CSparse ? pointer_from_objref(store) : C_NULL)
end

function with_c_tensors(use, tensors::Vector{Tensor})
    any(x -> x.owner isa Structure, tensors) && return with_structures(use, tensors)
    stores = Any[x.owner isa Store ? CStore(x) : x.owner isa Sparse ? CSparse(x) : nothing for x in tensors]
    GC.@preserve tensors stores use(CTensor[CTensor(x, store) for (x, store) in zip(tensors, stores)])
end

column_major(shape) = Int64[prod(shape[1:axis-1]) for axis in eachindex(shape)]

described(T, shape) =
    Tensor(nothing, C_NULL, type_number(T), Int64[shape...], column_major(Int64[shape...]), nothing, false)

restrided(tensor::Tensor, shape, strides, offset = 0) =
    Tensor(tensor.owner, tensor.data + offset * sizeof(ELEMENT_TYPES[tensor.dtype+1]), tensor.dtype,
           shape, strides, tensor.path, tensor.conjugated)

permuted(tensor::Tensor, axes) = restrided(tensor, tensor.shape[axes], tensor.strides[axes])

flipped(tensor::Tensor) = Tensor(tensor.owner, tensor.data, tensor.dtype, tensor.shape,
                                 tensor.strides, tensor.path, !tensor.conjugated)

struct Conjugated{T}
    operand::T
end

"""
    conjugated(A)

Stands for `conj(A)` as an operand, without a copy. `A` may also be a file's path.
"""
conjugated(operand) = Conjugated(operand)

# The array as a tensor without a copy, or `nothing` if no strides describe it.
in_place(@nospecialize(array::AbstractArray)) = applicable(strides, array) ? by_strides(array) : nothing

function by_strides(@nospecialize(array::AbstractArray))
    dtype = type_number(eltype(array))
    try
        Tensor(array, pointer(array), dtype, Int64[size(array)...], Int64[strides(array)...], nothing, false)
    catch failure
        failure isa InterruptException && rethrow()
        nothing  # it has no address, or `strides` finds that this one is not strided after all
    end
end

function in_place(@nospecialize(array::Union{Transpose,Adjoint}))
    tensor = eltype(array) <: Number ? in_place(parent(array)) : nothing
    isnothing(tensor) && return nothing
    tensor = length(tensor.shape) == 2 ? permuted(tensor, [2, 1]) :
             restrided(tensor, [1, tensor.shape[1]], [1, tensor.strides[1]])
    array isa Adjoint && eltype(array) <: Complex ? flipped(tensor) : tensor
end

function in_place(array::PermutedDimsArray{T,N,order}) where {T,N,order}
    tensor = in_place(parent(array))
    isnothing(tensor) ? nothing : permuted(tensor, Int[order...])
end

function in_place(@nospecialize(array::SubArray))
    indices = Any[parentindices(array)...]
    whole = parent(array)
    tensor = in_place(whole)
    is_strided = all(index -> index isa Union{Integer,AbstractRange{<:Signed}}, indices)
    (isnothing(tensor) || !is_strided) && return nothing
    length(indices) == ndims(whole) || return by_strides(array)
    offset, steps = 0, Int64[]
    for (axis, index) in enumerate(indices)
        offset += (first(index) - first(axes(whole, axis))) * tensor.strides[axis]
        index isa Integer || push!(steps, step(index) * tensor.strides[axis])
    end
    restrided(tensor, Int64[size(array)...], steps, offset)
end

function operand_tensor(@nospecialize(array::AbstractArray))
    tensor = @something as_sparse(array) in_place(array) Some(nothing)
    isnothing(tensor) ? by_strides(copyto!(Array{eltype(array)}(undef, size(array)), array)) : tensor
end

operand_tensor(number::Number) = operand_tensor(fill(number))
# Such as `im`. The library has no complex integers.
operand_tensor(number::Complex{<:Integer}) = operand_tensor(float(number))
operand_tensor(wrapper::Conjugated) = flipped(operand_tensor(wrapper.operand))
operand_tensor(other) = throw(ArgumentError(
    "an operand is a $(typeof(other)), but must be an array, a number, a path or an Einfold.Store."))

function operand_tensor(path::AbstractString)
    '\0' in path && throw(ArgumentError("a path has a null character."))
    Tensor(nothing, C_NULL, 0, Int64[], Int64[], String(path), false)
end

operand_tensors(@nospecialize(operands)) = Tensor[operand_tensor(operand) for operand in Any[operands...]]

# For plans and dry runs, where a tuple of extents may stand for an array.
operands_or_shapes(@nospecialize(operands), dtype) =
    Tensor[operand isa Tuple ? described(something(dtype, Float64), operand) : operand_tensor(operand)
           for operand in Any[operands...]]

output_tensor(path::AbstractString) = operand_tensor(path)

function output_tensor(@nospecialize(out))
    tensor = out isa AbstractArray ? in_place(out) : nothing
    (isnothing(tensor) || tensor.conjugated) && throw(ArgumentError(
        "an output is a $(typeof(out)), but must be a strided array, a path or an Einfold.Store."))
    tensor
end

new_array(T, shape) = Array{T}(undef, shape...)
