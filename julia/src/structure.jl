# Symmetric tensors: whole, or packed to their distinct elements.

symmetry_text(axes::Symbol) = String(axes)
symmetry_text(axes) = join((join(group .- 1, ",") for group in axes), ";")

axes_from(text) = text == "s8" ? :s8 :
                  [Tuple(parse.(Int, split(group, ",")) .+ 1) for group in split(text, ";"; keepempty = false)]

struct Promised
    operand::Any
    axes::Any
end

"""
    Einfold.symmetric(A, axes)

Promises that the operand `A` is symmetric, so that only distinct results are computed. `axes` lists
groups of adjacent dimensions that may be exchanged, such as `[(1, 2, 3)]`, or is `:s8`. Each call
checks the promise on a sample. Messages count dimensions and indices from 0.
"""
symmetric(operand, axes) = Promised(operand, axes)

"""
    Einfold.Packed(data, size, axes)

A symmetric tensor of which `data`, an array, a path or a store, holds only the distinct elements.
It is an operand, or the `out` of `einsum!`. `Array` unpacks it. In `data` a group is one dimension,
which holds `i >= j >= k` with `k` the fastest: for a matrix, that is LAPACK's upper packed storage.
"""
struct Packed
    data::Any
    size::Dims
    axes::Any
end

Base.size(packed::Packed) = packed.size

Base.Array(packed::Packed) = einsum([eachindex(packed.size)] => eachindex(packed.size), packed)

function packed_size(size, axes)
    axes == :s8 && return (binomial(binomial(size[1] + 1, 2) + 1, 2),)
    extents = collect(size)
    for group in reverse(axes)
        splice!(extents, first(group):last(group), binomial(size[first(group)] + length(group) - 1, length(group)))
    end
    Tuple(extents)
end

"The owner of a symmetric `Tensor`. As for a store, that tensor's strides number its dimensions."
struct Structure
    data::Tensor
    symmetry::String
    is_packed::Bool
end

structured(data::Tensor, shape, axes, is_packed) =
    Tensor(Structure(data, symmetry_text(axes), is_packed), C_NULL, data.dtype, Int64[shape...],
           Int64[1:length(shape);], nothing, false)

function operand_tensor(promised::Promised)
    data = operand_tensor(promised.operand)
    data.owner isa Structure && throw(ArgumentError("this operand has a symmetry already."))
    structured(data, data.shape, promised.axes, false)
end

operand_tensor(packed::Packed) = structured(operand_tensor(packed.data), packed.size, packed.axes, true)
output_tensor(packed::Packed) = structured(output_tensor(packed.data), packed.size, packed.axes, true)

replaced(tensor::CTensor; fields...) =
    CTensor((get(fields, name, getfield(tensor, name)) for name in fieldnames(CTensor))...)

function with_structures(use, tensors::Vector{Tensor})
    with_c_tensors(Tensor[x.owner isa Structure ? x.owner.data : x for x in tensors]) do data
        GC.@preserve tensors data use(map(eachindex(tensors)) do i
            tensor, structure = tensors[i], tensors[i].owner
            structure isa Structure || return data[i]
            issorted(tensor.strides) || throw(ArgumentError("a batch of matrices cannot be symmetric or packed."))
            whole = !structure.is_packed ? data[i] :
                    replaced(blank_tensor(); shape = pointer(tensor.shape), rank = length(tensor.shape),
                             packed = pointer(data, i))
            replaced(whole; symmetry = pointer(structure.symmetry), conjugated = xor(whole.conjugated, tensor.conjugated))
        end)
    end
end

function result_axes(text, operands::Vector{Tensor})
    symmetry = Ref{Cstring}()
    with_c_tensors(operands) do tensors
        @checked einfold_einsum_symmetry(text::Cstring, length(tensors)::Csize_t, tensors::Ptr{CTensor},
                                         symmetry::Ref{Cstring}) begin
            axes_from(unsafe_string(symmetry[]))
        end
    end
end

new_packed(T, shape, axes) = Packed(new_array(T, packed_size(shape, axes)), Tuple(shape), axes)
