# Contractions, and plans for them.

subscripts_text(text::AbstractString) = String(text)

function subscripts_text((inputs, output)::Pair)
    letters = ['a':'z'; 'A':'Z']
    numbers = Dict{Any,Int}()
    character(number) = number <= length(letters) ? letters[number] : Char(0x10000 + number)
    term(labels) = join(character(get!(numbers, label, length(numbers) + 1)) for label in labels)
    join([term(labels) for labels in inputs], ",") * "->" * term(output)
end

function describe_result(context, text, operands::Vector{Tensor})
    result = Ref(blank_tensor())
    with_c_tensors(operands) do tensors
        @checked einfold_einsum_describe(context::Ptr{Cvoid}, text::Cstring, length(tensors)::Csize_t,
                                         tensors::Ptr{CTensor}, result::Ref{CTensor}) begin
            element_type(result[]), shape_of(result[])
        end
    end
end

function contract_into(out::Tensor, context, text, operands::Vector{Tensor}, alpha, beta)
    with_control(alpha, beta) do control
        with_c_tensors([operands; out]) do tensors
            @checked einfold_einsum_with(context::Ptr{Cvoid}, text::Cstring, length(operands)::Csize_t,
                                         tensors::Ptr{CTensor}, last(tensors)::Ref{CTensor},
                                         control::Ref{CControl})
        end
    end
end

unwrapped(array) = ndims(array) == 0 ? array[] : array

"""
    einsum(subscripts, operands...; options...)

Contracts any number of operands, in an order of its own choice and within the memory budgets.

`subscripts` is in NumPy's notation, such as `"ij,jk->ik"`, with a label for each of Julia's
dimensions in turn. It may also be a pair of lists of any labels: `[(1, 2), (2, 3)] => (1, 3)`.
An operand is an array, a number, a path or an [`Einfold.Store`](@ref). Strided arrays, their views,
permutations, transposes and adjoints are not copied. The result is an `Array`, or a number.
With `packed = true` it is an [`Einfold.Packed`](@ref), with all the symmetry that follows.
If an operand is an [`Einfold.Resident`](@ref), so is the result.
"""
function einsum(subscripts::Union{AbstractString,Pair}, @nospecialize(operands...); packed = false, options...)
    if any(x -> x isa Resident, Any[operands...])
        packed && throw(ArgumentError("a product of Resident arrays cannot be packed."))
        return resident_einsum(subscripts_text(subscripts), operands, options)
    end
    text, tensors = subscripts_text(subscripts), operand_tensors(operands)
    with_context(options) do context
        T, shape = describe_result(context, text, tensors)
        out = packed ? new_packed(T, shape, result_axes(text, tensors)) : new_array(T, shape)
        contract_into(output_tensor(out), context, text, tensors, 1, 0)
        packed ? out : unwrapped(out)
    end
end

"""
    einsum!(out, subscripts, operands...; alpha = 1, beta = 0, options...)
    einsum!(out, plan, operands...; alpha = 1, beta = 0)

Sets `out` to `alpha * result + beta * out`, and returns it. With a `beta` of 0 it is not read.
`out` is a strided array, which may overlap an operand, a store, or a path to write.
"""
function einsum!(@nospecialize(out), subscripts::Union{AbstractString,Pair}, @nospecialize(operands...);
                 alpha = 1, beta = 0, options...)
    text, tensors, target = subscripts_text(subscripts), operand_tensors(operands), output_tensor(out)
    with_context(context -> contract_into(target, context, text, tensors, alpha, beta), options)
    out
end

"A contraction that is known to fit its budgets. Make one with [`Einfold.plan`](@ref)."
mutable struct Plan
    handle::Ptr{Cvoid}

    Plan(handle) = finalizer(new(handle)) do plan
        @ccall libeinfold.einfold_plan_destroy(plan.handle::Ptr{Cvoid})::Cvoid
        plan.handle = C_NULL
    end
end

Base.unsafe_convert(::Type{Ptr{Cvoid}}, plan::Plan) = plan.handle

# A plan never changes, and its handle must be freed only once.
Base.deepcopy_internal(plan::Plan, ::IdDict) = plan

"""
    Einfold.plan(subscripts, arrays_or_sizes...; options...)

Plans a contraction once, for many calls of `plan(operands...)` or `einsum!(out, plan, operands...)`
on operands of these sizes. Several threads may call it at once. A tuple of extents stands for an
array of the option `dtype`, and then the plan may be for budgets that this machine lacks.
It prints its stages, and [`Einfold.report`](@ref) has its figures.
"""
function plan(subscripts::Union{AbstractString,Pair}, @nospecialize(operands...); options...)
    text, tensors = subscripts_text(subscripts), operands_or_shapes(operands, dtype_option(options))
    handle = Ref{Ptr{Cvoid}}()
    with_context(options) do context
        out = described(describe_result(context, text, tensors)...)
        with_c_tensors([tensors; out]) do all
            @checked einfold_plan_create(context::Ptr{Cvoid}, text::Cstring, length(tensors)::Csize_t,
                                         all::Ptr{CTensor}, last(all)::Ref{CTensor},
                                         handle::Ref{Ptr{Cvoid}})
        end
    end
    Plan(handle[])
end

"""
    Einfold.load_plan(path, arrays_or_sizes...; options...)

As [`Einfold.plan`](@ref), with a saved plan or a network file in place of the subscripts.
"""
function load_plan(path::AbstractString, @nospecialize(operands...); options...)
    handle = Ref{Ptr{Cvoid}}()
    with_context(options) do context
        with_c_tensors(operands_or_shapes(operands, dtype_option(options))) do tensors
            @checked einfold_plan_load(context::Ptr{Cvoid}, path::Cstring, length(tensors)::Csize_t,
                                       tensors::Ptr{CTensor}, C_NULL::Ptr{CTensor},
                                       handle::Ref{Ptr{Cvoid}})
        end
    end
    Plan(handle[])
end

"Writes the plan's network, tree and slices as JSON."
save_plan(path::AbstractString, plan::Plan) = @checked einfold_plan_save(plan::Ptr{Cvoid}, path::Cstring)

function einsum!(@nospecialize(out), plan::Plan, @nospecialize(operands...); alpha = 1, beta = 0)
    with_control(alpha, beta) do control
        with_c_tensors([operand_tensors(operands); output_tensor(out)]) do tensors
            @checked einfold_plan_run_with(plan::Ptr{Cvoid}, (length(tensors) - 1)::Csize_t,
                                           tensors::Ptr{CTensor}, last(tensors)::Ref{CTensor},
                                           control::Ref{CControl})
        end
    end
    out
end

function planned_result(plan::Plan)
    result = Ref(blank_tensor())
    @checked einfold_plan_result(plan::Ptr{Cvoid}, result::Ref{CTensor})
    GC.@preserve plan (element_type(result[]), shape_of(result[]))
end

(plan::Plan)(@nospecialize(operands...)) = unwrapped(einsum!(new_array(planned_result(plan)...), plan, operands...))

"A plan's figures, with the keys of [`Einfold.last_report`](@ref)."
report(plan::Plan) = GC.@preserve plan parse_json(
    unsafe_string(@ccall libeinfold.einfold_plan_report(plan::Ptr{Cvoid})::Cstring))

Base.show(io::IO, plan::Plan) = GC.@preserve plan print(
    io, rstrip(unsafe_string(@ccall libeinfold.einfold_plan_text(plan::Ptr{Cvoid})::Cstring)))
