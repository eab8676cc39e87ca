# The value of a contraction and its gradients.

struct CDerivatives
    size::Csize_t
    cotangent::Ptr{CTensor}
    value::Ptr{CTensor}
    gradient_count::Csize_t
    gradients::Ptr{CTensor}
    gradient_of::Ptr{Int32}
end

function is_dense(tensor::Tensor)
    owner = tensor.owner
    owner isa Structure ? !owner.is_packed && is_dense(owner.data) : !(owner isa Sparse)
end

# Equal numbers are identical in Julia, and yet are different operands.
is_repeat(first, second) = first === second && !(first isa Number)

# `run` gets the operands as C's tensors, and the derivatives.
function differentiate(run, @nospecialize(operands), tensors, (T, shape), cotangent, wrt)
    positions = isnothing(wrt) ? findall(is_dense, tensors) : Int[wrt...]
    for position in positions
        position in eachindex(operands) ||
            throw(ArgumentError("wrt has $position, but there are $(length(operands)) operands."))
    end
    gradient_of, gradients, outs = fill(Int32(-1), length(operands)), Any[], Tensor[]
    for position in positions
        gradient_of[position] >= 0 && continue
        for (other, operand) in enumerate(operands)
            if other == position || is_repeat(operand, operands[position])
                gradient_of[other] = length(gradients)
            end
        end
        own_type, own_shape = describe_result(C_NULL, "...", [tensors[position]])
        push!(gradients, new_array(own_type <: Integer ? T : own_type, own_shape))
        out = output_tensor(last(gradients))
        push!(outs, tensors[position].conjugated ? flipped(out) : out)
    end
    value = new_array(T, shape)
    given = isnothing(cotangent) ? Tensor[] : [operand_tensor(cotangent)]
    with_c_tensors([tensors; output_tensor(value); outs; given]) do all
        count = length(tensors)
        GC.@preserve all gradient_of run(all, CDerivatives(
            sizeof(CDerivatives), isempty(given) ? C_NULL : pointer(all, length(all)),
            pointer(all, count + 1), length(outs), pointer(all, count + 2), pointer(gradient_of)))
    end
    found(position) = gradient_of[position] < 0 ? nothing : unwrapped(gradients[gradient_of[position]+1])
    unwrapped(value), wrt isa Integer ? found(wrt) : Any[found(p) for p in something(wrt, eachindex(operands))]
end

"""
    value, gradients = value_and_grad(subscripts, operands...; cotangent, wrt, options...)
    value, gradients = value_and_grad(plan, operands...; cotangent, wrt)

The result, and the gradient of each operand whose position `wrt` lists, from one backward sweep
within the memory budgets. A gradient is the derivative of `sum(cotangent .* result)`, with no
conjugate taken. The cotangent of a scalar result is 1 unless given, and `wrt` is all operands.
An operand that appears several times gets their sum. A sparse or packed one gets `nothing`.
"""
function value_and_grad(subscripts::Union{AbstractString,Pair}, @nospecialize(operands...);
                        cotangent = nothing, wrt = nothing, options...)
    text, tensors = subscripts_text(subscripts), operand_tensors(operands)
    with_context(options) do context
        result = describe_result(context, text, tensors)
        differentiate(operands, tensors, result, cotangent, wrt) do all, derivatives
            with_control() do control
                @checked einfold_value_and_grad(context::Ptr{Cvoid}, text::Cstring, length(tensors)::Csize_t,
                                                all::Ptr{CTensor}, derivatives::Ref{CDerivatives},
                                                control::Ref{CControl})
            end
        end
    end
end

function value_and_grad(plan::Plan, @nospecialize(operands...); cotangent = nothing, wrt = nothing)
    tensors = operand_tensors(operands)
    differentiate(operands, tensors, planned_result(plan), cotangent, wrt) do all, derivatives
        with_control() do control
            @checked einfold_plan_value_and_grad(plan::Ptr{Cvoid}, length(tensors)::Csize_t, all::Ptr{CTensor},
                                                 derivatives::Ref{CDerivatives}, control::Ref{CControl})
        end
    end
end
