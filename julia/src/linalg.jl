# The factorizations. A batch is in the last dimensions here, and in the first for the library.

# By the numbers of einfold_linalg_operation, from 0.
const OPERATIONS = [:eigh, :eigvalsh, :svd, :svdvals, :qr, :qr_r, :cholesky, :solve, :lstsq, :inv, :pinv,
                    :solve_positive, :solve_triangular, :det, :slogdet, :eigh_apply]

struct CProblem
    size::Csize_t
    operation::Int32
    upper::Int32
    full::Int32
    with_status::Int32
    subset::Ptr{Int64}
    rcond::Ptr{Float64}
    transpose::Int32
    unit_diagonal::Int32
    f::Ptr{Cvoid}
    user_data::Ptr{Cvoid}
end

function call_spectral(user_data::Ptr{Cvoid}, count::Csize_t, w::Ptr{Float64}, values::Ptr{ComplexF64})::Cint
    as_callback() do
        f = (unsafe_pointer_to_objref(user_data)::Base.RefValue{Any})[]
        unsafe_wrap(Array, values, count) .= f(copy(unsafe_wrap(Array, w, count)))
    end
end

function with_problem(use, name; uplo = :L, full = false, subset = nothing, rcond = nothing, trans = :N,
                      unit_diagonal = false, posdef = false, f = nothing, options...)
    posdef && name != :solve && throw(ArgumentError("$name takes no posdef."))
    name = posdef ? :solve_positive : name
    form = findfirst(==(trans), (:N, :T, :C))
    isnothing(form) && throw(ArgumentError("trans is $(repr(trans)), but must be :N, :T or :C."))
    position = findfirst(==(name), OPERATIONS)
    isnothing(position) && throw(ArgumentError("there is no factorization $(repr(name))."))
    uplo in (:L, :U) || throw(ArgumentError("uplo is $(repr(uplo)), but must be :L or :U."))
    subset isa Union{Nothing,AbstractUnitRange} ||
        throw(ArgumentError("subset is $subset, but must be a range such as 1:10."))
    ends = isnothing(subset) ? nothing : Int64[first(subset) - 1, last(subset) - 1]
    cutoff = isnothing(rcond) ? nothing : Float64[rcond]
    held = Ref{Any}(f)
    callback = isnothing(f) ? C_NULL :
               @cfunction(call_spectral, Cint, (Ptr{Cvoid}, Csize_t, Ptr{Float64}, Ptr{ComplexF64}))
    GC.@preserve ends cutoff held with_context(options) do context
        use(context, CProblem(sizeof(CProblem), position - 1, uplo == :U, full, false,
                              pointer_or_null(ends), pointer_or_null(cutoff), form - 1, unit_diagonal,
                              callback, pointer_from_objref(held)))
    end
end

# Reversed, so that batches with fewer dimensions broadcast as they do in Julia.
function batch_first(tensor::Tensor, core_rank = min(length(tensor.shape), 2))
    permuted(tensor, [length(tensor.shape):-1:core_rank+1; 1:core_rank])
end

# The results' element types and sizes.
function describe_results(context, problem, operands, batch_rank)
    results = [blank_tensor() for _ in 1:4]
    count = Ref{Csize_t}(length(results))
    with_c_tensors(operands) do tensors
        @checked einfold_linalg_describe(context::Ptr{Cvoid}, problem::Ref{CProblem},
                                         length(tensors)::Csize_t, tensors::Ptr{CTensor},
                                         count::Ref{Csize_t}, results::Ptr{CTensor}) begin
            map(results[1:count[]]) do result
                shape = shape_of(result)
                (type = element_type(result), size = [shape[batch_rank+1:end]; shape[batch_rank:-1:1]])
            end
        end
    end
end

const TRIANGLES = Union{LowerTriangular,UpperTriangular,UnitLowerTriangular,UnitUpperTriangular}

is_hermitian_view(x) = x isa Union{Hermitian,Symmetric{<:Real}}

# Without `outs`, it makes the results.
function factorize(name, @nospecialize(operands), @nospecialize(outs); keywords...)
    a = first(operands)
    if a isa TRIANGLES && name in (:solve, :solve_triangular)
        uplo = a isa Union{LowerTriangular,UnitLowerTriangular} ? :L : :U
        unit_diagonal = a isa Union{UnitLowerTriangular,UnitUpperTriangular}
        return factorize(:solve_triangular, (parent(a), operands[2]), outs; unit_diagonal, keywords..., uplo)
    end
    if any(is_hermitian_view, operands[1:(name == :eigh_apply || name == :solve ? 1 : end)]) &&
       (name in (:eigh, :eigvalsh, :eigh_apply) || get(keywords, :posdef, false))
        uplo = Symbol(first(filter(is_hermitian_view, operands)).uplo)
        stored(x) = !is_hermitian_view(x) ? x : Symbol(x.uplo) == uplo ? parent(x) : parent(x)'
        rest = name in (:eigh, :eigvalsh) ? map(stored, operands[2:end]) : operands[2:end]
        return factorize(name, (stored(a), rest...), outs; keywords..., uplo)
    end
    if is_hermitian_view(a) && name == :cholesky
        # The factor is of the triangle that is read, so the other factor needs the adjoint.
        is_adjoint = Symbol(a.uplo) != get(keywords, :uplo, :L)
        return factorize(name, (is_adjoint ? parent(a)' : parent(a),), outs; keywords...)
    end
    tensors = map(batch_first, operand_tensors(operands))
    batch_rank = maximum(tensor -> max(length(tensor.shape) - 2, 0), tensors)
    with_problem(name; keywords...) do context, problem
        arrays = !isnothing(outs) ? Any[outs...] :
                 Any[new_array(result...) for result in describe_results(context, problem, tensors, batch_rank)]
        targets = map(arrays) do array
            target = output_tensor(array)
            batch_first(target, max(length(target.shape) - batch_rank, 0))
        end
        with_control() do control
            with_c_tensors(Tensor[tensors; targets]) do all
                results = all[length(tensors)+1:end]
                @checked einfold_linalg_run_with(context::Ptr{Cvoid}, problem::Ref{CProblem},
                                                 length(tensors)::Csize_t, all::Ptr{CTensor},
                                                 length(results)::Csize_t, results::Ptr{CTensor},
                                                 control::Ref{CControl})
            end
        end
        arrays
    end
end

"""
    eigh(A, [B]; uplo = :L, subset = nothing, options...)

The ascending `values` and the `vectors` of a Hermitian matrix, from one triangle. `subset` is a range
of those wanted, such as `1:10`. With a positive-definite `B`, they are those of `A * v = w * B * v`.
In all factorizations, dimensions after the second are a batch.
"""
eigh(A, B...; keywords...) = NamedTuple{(:values, :vectors)}(factorize(:eigh, (A, B...), nothing; keywords...))

"""
    eigh_apply(f, A, B; uplo = :L, options...)

The named tuple `(X, values)` with `X = V * Diagonal(f(values)) * V' * B`, at about the cost of the values
alone. `f` maps all of one matrix's eigenvalues at once. Complex ones need a complex `B` or `dtype`.
"""
eigh_apply(f, A, B; keywords...) =
    NamedTuple{(:X, :values)}(factorize(:eigh_apply, (A, B), nothing; f, keywords...))

"""
    Einfold.det(A; options...)

The determinant.
"""
det(A; keywords...) = unwrapped(only(factorize(:det, (A,), nothing; keywords...)))

"""
    Einfold.logabsdet(A; options...)

The logarithm of the determinant's size, and its sign.
"""
logabsdet(A; keywords...) = Tuple(map(unwrapped, reverse(factorize(:slogdet, (A,), nothing; keywords...))))

"""
    Einfold.svd(A; full = false, subset = nothing, options...)

A `LinearAlgebra.SVD`, or for a batch the named tuple `(U, S, Vt)`. `subset` is a range of the
descending values, such as `1:10`.
"""
function svd(A; keywords...)
    U, S, Vt = factorize(:svd, (A,), nothing; keywords...)
    ndims(U) == 2 ? LinearAlgebra.SVD(U, S, Vt) : (; U, S, Vt)
end

"""
    Einfold.qr(A; full = false, options...)

The named tuple `(Q, R)`, both dense.
"""
qr(A; keywords...) = NamedTuple{(:Q, :R)}(factorize(:qr, (A,), nothing; keywords...))

"""
    Einfold.lstsq(A, B; rcond = nothing, options...)

The least squares solution of least norm, as the named tuple `(X, residuals, rank, S)`. Singular
values up to `rcond` times the largest count as 0.
"""
function lstsq(A, B; keywords...)
    X, residuals, rank, S = factorize(:lstsq, (A, B), nothing; keywords...)
    (; X, residuals, rank = unwrapped(rank), S)
end

for (name, operands, keywords, meaning) in [
    (:eigvalsh, [:A], "uplo = :L, subset = nothing, ", "The values of [`eigh`](@ref) alone."),
    (:eigvalsh, [:A, :B], "uplo = :L, subset = nothing, ", "The same for the generalized problem."),
    (:svdvals, [:A], "subset = nothing, ", "The singular values, descending."),
    (:cholesky, [:A], "uplo = :L, ", "`L` with `A = L * L'`, or for `:U` its adjoint, from that triangle."),
    (:solve, [:A, :B], "posdef = false, uplo = :L, ",
     "`X` with `A * X = B`, for a square `A`. With `posdef` it is by Cholesky, from one triangle."),
    (:solve_triangular, [:A, :B], "uplo = :L, trans = :N, unit_diagonal = false, ",
     "As `solve`, with one triangle of `A`: itself, or for `:T` transposed, or for `:C` adjoint."),
    (:inv, [:A], "", "The inverse."),
    (:pinv, [:A], "rcond = nothing, ", "The pseudo-inverse."),
]
    text = "    Einfold.$name($(join(operands, ", ")); $(keywords)options...)\n\n$meaning"
    @eval @doc $text $name($(operands...); keywords...) =
        only(factorize($(QuoteNode(name)), ($(operands...),), nothing; keywords...))
end

for (name, outs, operands) in [
    (:eigh, [:values, :vectors], [:A]), (:eigvalsh, [:values], [:A]), (:svd, [:U, :S, :Vt], [:A]),
    (:svdvals, [:S], [:A]), (:qr, [:Q, :R], [:A]), (:cholesky, [:L], [:A]), (:solve, [:X], [:A, :B]),
    (:inv, [:X], [:A]), (:pinv, [:X], [:A]), (:solve_triangular, [:X], [:A, :B]),
    (:eigh, [:values, :vectors], [:A, :B]), (:eigvalsh, [:values], [:A, :B]),
]
    filling = Symbol(name, :!)
    text = """
            Einfold.$filling($(join([outs; operands], ", ")); keywords...)

        As [`$name`](@ref), into strided arrays, stores or files. The operands stay as they are.
        """
    @eval @doc $text function $filling($(outs...), $(operands...); keywords...)
        factorize($(QuoteNode(name)), ($(operands...),), ($(outs...),); keywords...)
        $(length(outs) == 1 ? outs[1] : :((; $(outs...))))
    end
end

"""
    Einfold.cholesky!(A; uplo = :L, options...)

Replaces the array `A` by its factor.
"""
cholesky!(A; keywords...) = cholesky!(A, A; keywords..., overwrite = true)

"""
    Einfold.dry_run(name, arrays_or_sizes...; keywords...)

What a factorization such as `:eigh` would cost, with the keys of [`Einfold.last_report`](@ref). A
tuple of extents stands for an array of the option `dtype`. Nothing is read or allocated.
"""
function dry_run(name::Symbol, operands...; keywords...)
    with_problem(name; keywords...) do context, problem
        with_c_tensors(map(batch_first, operands_or_shapes(operands, dtype_option(keywords)))) do tensors
            @checked einfold_linalg_dry_run(context::Ptr{Cvoid}, problem::Ref{CProblem},
                                            length(tensors)::Csize_t, tensors::Ptr{CTensor},
                                            0::Csize_t, C_NULL::Ptr{CTensor}) last_report()
        end
    end
end
