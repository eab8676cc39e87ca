# QR and SVD of tensors, by subscripts.

struct CDecomposition
    size::Csize_t
    method::Ptr{UInt8}
    max_extent::Ptr{Int64}
    abs_cutoff::Float64
    rel_cutoff::Float64
    discarded_weight_cutoff::Float64
    normalization::Ptr{UInt8}
    partition::Ptr{UInt8}
    iterations::Ptr{Int64}
    contracts::Int32
    column_major::Int32
end

struct CDecomposeInfo
    size::Csize_t
    full_extent::Int64
    reduced_extent::Int64
    discarded_weight::Float64
end

# The left factor, the values and the right factor, as far as they have been asked for.
struct Factors
    arrays::Vector{Any}
    tensors::Vector{Tensor}
end

function allocate_factor(user_data::Ptr{Cvoid}, factor::Int32, wanted::Ptr{CTensor})::Cint
    factors = (unsafe_pointer_to_objref(user_data)::Base.RefValue{Factors})[]
    try
        description = unsafe_load(wanted)
        array = factors.arrays[factor+1] = new_array(element_type(description), shape_of(description))
        unsafe_store!(wanted, CTensor(last(push!(factors.tensors, output_tensor(array)))))
        0
    catch
        1
    end
end

function with_decomposition(use, contracts; method = nothing, max_extent = nothing, abs_cutoff = 0,
                            rel_cutoff = 0, discarded_weight_cutoff = 0, normalization = nothing,
                            partition = nothing, iterations = nothing, options...)
    words = Any[isnothing(word) ? nothing : string(word) for word in (method, normalization, partition)]
    counts = Any[isnothing(count) ? nothing : Int64[count] for count in (max_extent, iterations)]
    GC.@preserve words counts with_context(options) do context
        use(context, CDecomposition(
            sizeof(CDecomposition), pointer_or_null(words[1]), pointer_or_null(counts[1]), abs_cutoff,
            rel_cutoff, discarded_weight_cutoff, pointer_or_null(words[2]), pointer_or_null(words[3]),
            pointer_or_null(counts[2]), contracts, true))
    end
end

function split_tensors(subscripts, operands::Vector{Tensor}, contracts; return_info = false, keywords...)
    factors = Ref(Factors(Any[nothing, nothing, nothing], Tensor[]))
    info = Ref(CDecomposeInfo(sizeof(CDecomposeInfo), 0, 0, 0))
    allocate = @cfunction(allocate_factor, Cint, (Ptr{Cvoid}, Int32, Ptr{CTensor}))
    user_data = pointer_from_objref(factors)
    GC.@preserve factors with_decomposition(contracts; keywords...) do context, how
        with_control() do control
            with_c_tensors(operands) do tensors
                @checked einfold_decompose(context::Ptr{Cvoid}, subscripts::Cstring,
                                           length(tensors)::Csize_t, tensors::Ptr{CTensor},
                                           how::Ref{CDecomposition}, allocate::Ptr{Cvoid},
                                           user_data::Ptr{Cvoid}, info::Ref{CDecomposeInfo},
                                           control::Ref{CControl})
            end
        end
    end
    left, values, right = factors[].arrays
    is_qr = isnothing(values) && isnothing(get(keywords, :partition, nothing))
    results = is_qr ? (left, right) : (left, values, right)
    (; full_extent, reduced_extent, discarded_weight) = info[]
    return_info ? (results..., (; full_extent, reduced_extent, discarded_weight)) : results
end

"""
    decompose(subscripts, T; method, max_extent, ..., return_info = false, options...)

Splits a tensor in two that share one new label, as in `"lpqr->lpx,xqr"`.

`method` is `:qr`, which returns `(Q, R)`, or `:svd` or `:randomized`, which return `(U, S, V)`.
The default is `:qr`, or `:svd` if one of these is given:

  - `max_extent`: keep at most this many singular values. `:randomized` needs it.
  - `abs_cutoff`, `rel_cutoff`: drop those below this, or below this times the largest.
  - `discarded_weight_cutoff`: drop the last while their squares' share stays below this.
  - `normalization`: scale those that are kept to an `:L1`, `:L2` or `:LInf` norm of 1.
  - `partition`: multiply them into `:U`, `:V`, or their roots into both, `:UV`. `S` is then `nothing`.

`iterations` makes `:randomized` more exact. `return_info = true` appends the named tuple
`(full_extent, reduced_extent, discarded_weight)`. With a tuple of extents in place of `T`, it is a
dry run that returns a report.
"""
decompose(subscripts::AbstractString, @nospecialize(operand); keywords...) =
    split_tensors(subscripts, Tensor[operand_tensor(operand)], false; keywords...)

function decompose(subscripts::AbstractString, extents::Tuple; return_info = false, keywords...)
    with_decomposition(false; keywords...) do context, how
        with_c_tensors(operands_or_shapes((extents,), dtype_option(keywords))) do tensors
            @checked einfold_decompose_dry_run(context::Ptr{Cvoid}, subscripts::Cstring,
                                               tensors::Ptr{CTensor},
                                               how::Ref{CDecomposition}) last_report()
        end
    end
end

"""
    contract_decompose(subscripts, operands...; keywords...)

Contracts tensors and splits the result, as in `"lpk,kqr,PQpq->lPx,xQr"`. The keywords and results
are those of [`decompose`](@ref).
"""
contract_decompose(subscripts::AbstractString, @nospecialize(operands...); keywords...) =
    split_tensors(subscripts, operand_tensors(operands), true; keywords...)
