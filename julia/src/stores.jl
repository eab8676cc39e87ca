# Stores: arrays that the library reads and writes a box at a time, by calling back.

"""
    Einfold.Store(A; chunks = nothing, identity = nothing)

Makes `A` an operand or an output that is streamed within the budgets. `A` needs `size`, `eltype` and
indexing by ranges, as HDF5 datasets and disk arrays have, but need not be an `AbstractArray`.

`chunks` is the size of the pieces that `A` unpacks as a whole. Give one `identity`, a string, to two
objects that hold the same elements, if one is an operand and the other the output.
"""
struct Store
    array::Any
    chunks::Vector{Int64}
    identity::String
end

function Store(array; chunks = nothing, identity = nothing)
    extents = Int64[size(array)...]
    # Without chunks, boxes should still be long in the first dimensions, where Julia's memory is.
    chunks = something(chunks, [max(512 ÷ max(before, 1), 1) for before in column_major(extents)])
    length(chunks) == length(extents) ||
        throw(ArgumentError("chunks is $chunks, but the store has $(length(extents)) dimensions."))
    Store(array, Int64[chunks...], something(identity, "object $(objectid(array))"))
end

# A store has no strides. That field numbers its dimensions instead, so `permuted` keeps track of them.
function operand_tensor(store::Store)
    extents = Int64[size(store.array)...]
    Tensor(store, C_NULL, type_number(eltype(store.array)), extents, eachindex(extents), nothing, false)
end

output_tensor(store::Store) = operand_tensor(store)

# It begins as einfold_store does, and is its own user data.
mutable struct CStore
    size::Csize_t
    read::Ptr{Cvoid}
    write::Ptr{Cvoid}
    user_data::Ptr{Cvoid}
    chunks::Ptr{Int64}
    identity::Ptr{UInt8}
    tensor::Tensor
    permuted_chunks::Vector{Int64}
end

# Runs `work` for the library, and keeps what it throws for the caller.
function as_callback(work)::Cint
    task = current_task()
    was_sticky, task.sticky = task.sticky, true  # `work` may yield, and C++ must not change threads
    try
        work()
        0
    catch failure
        task_local_storage(:einfold_callback_failure, failure)
        1
    finally
        task.sticky = was_sticky
    end
end

# Calls `use` with the array, the box's ranges in it, and a view of the library's buffer of that size.
with_box(use, store::CStore, origin, extents, data) = as_callback() do
    array, dimensions = store.tensor.owner.array, store.tensor.strides
    firsts = [array isa AbstractArray ? first(axes(array, d)) : 1 for d in dimensions]
    ranges = [range(firsts[i] + unsafe_load(origin, i); length = unsafe_load(extents, i))
              for i in eachindex(dimensions)]
    buffer = unsafe_wrap(Array, Ptr{eltype(array)}(data), Tuple(reverse(length.(ranges))))
    use(array, ranges[invperm(dimensions)], PermutedDimsArray(buffer, invperm(reverse(dimensions))))
end

read_box(store, origin, extents, data) = with_box(store, origin, extents, data) do array, ranges, box
    values = array[ranges...]
    size(values) == size(box) || throw(DimensionMismatch(
        "a store gave size $(size(values)) for the ranges $(Tuple(ranges)), but must give $(size(box))."))
    box .= values
end

# The array gets a copy, which it may keep.
write_box(store, origin, extents, data) = with_box(store, origin, extents, data) do array, ranges, box
    array[ranges...] = unwrapped(Array(box))
end

# After the callbacks, which @cfunction looks up as this is defined.
function CStore(tensor::Tensor)
    chunks = tensor.owner.chunks[tensor.strides]
    store = CStore(fieldoffset(CStore, 7),
                   @cfunction(read_box, Cint, (Ref{CStore}, Ptr{Int64}, Ptr{Int64}, Ptr{Cvoid})),
                   @cfunction(write_box, Cint, (Ref{CStore}, Ptr{Int64}, Ptr{Int64}, Ptr{Cvoid})),
                   C_NULL, pointer(chunks), pointer(tensor.owner.identity), tensor, chunks)
    store.user_data = pointer_from_objref(store)
    store
end
