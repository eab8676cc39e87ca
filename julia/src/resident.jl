# Arrays that the library keeps between calls. It sees their axes in reverse, so that its order in
# memory and its broadcasting are Julia's.

"""
    Einfold.Resident(A; options...)

A copy of `A` that stays within the budgets: on the GPUs, in host memory or in a scratch file. It never
changes. [`einsum`](@ref), broadcasting, and `sum`, `prod`, `minimum` and `maximum` take it, and give another
or a number. `Array(x)` copies it back, and [`Einfold.free!`](@ref) frees it before the collector does.
"""
mutable struct Resident{T,N}
    handle::Ptr{Cvoid}
    const size::NTuple{N,Int}

    function Resident(handle::Ptr{Cvoid})
        found = Ref(blank_tensor())
        @checked einfold_array_describe(handle::Ptr{Cvoid}, found::Ref{CTensor})
        shape = Tuple(reverse(shape_of(found[])))
        finalizer(free!, new{element_type(found[]),length(shape)}(handle, shape))
    end
end

"Frees a [`Einfold.Resident`](@ref). What has been computed from it stays valid."
function free!(x::Resident)
    handle, x.handle = x.handle, C_NULL
    @ccall libeinfold.einfold_array_destroy(handle::Ptr{Cvoid})::Cvoid
end

Base.unsafe_convert(::Type{Ptr{Cvoid}}, x::Resident) =
    x.handle == C_NULL ? throw(ArgumentError("this Resident has been freed.")) : x.handle
Base.deepcopy_internal(x::Resident, ::IdDict) = x
Base.size(x::Resident) = x.size
Base.size(x::Resident, dimension::Integer) = dimension > ndims(x) ? 1 : x.size[dimension]
Base.length(x::Resident) = prod(x.size)
Base.ndims(::Resident{T,N}) where {T,N} = N
Base.eltype(::Type{<:Resident{T}}) where {T} = T
Base.show(io::IO, x::Resident) = print(io, Base.dims2string(size(x)), " Einfold.Resident{", eltype(x), "}")

# `make` gets the context, and the place for the new handle.
function new_resident(make, options = (;))
    made = Ref{Ptr{Cvoid}}()
    with_context(context -> make(context, made), options)
    Resident(made[])
end

with_reversed(use, tensor::Tensor) =
    with_c_tensors(use ∘ only, [permuted(tensor, length(tensor.shape):-1:1)])

Resident(number::Number; options...) = Resident(fill(number); options...)

function Resident(@nospecialize(array::AbstractArray); options...)
    new_resident(options) do context, made
        with_reversed(@something in_place(array) by_strides(Array(array))) do source
            @checked einfold_array_create(context::Ptr{Cvoid}, source::Ref{CTensor}, made::Ref{Ptr{Cvoid}})
        end
    end
end

function Base.Array(x::Resident)
    out = new_array(eltype(x), size(x))
    with_context((;)) do context
        with_control() do control
            with_reversed(by_strides(out)) do target
                @checked einfold_array_read(context::Ptr{Cvoid}, x::Ptr{Cvoid}, target::Ref{CTensor},
                                            control::Ref{CControl})
            end
        end
    end
    out
end

# What is made only for this call is freed at once, and so is never stored.
function with_handles(use, @nospecialize(operands), options = (;))
    made = Resident[]
    try
        held = map(collect(Any, operands)) do x
            x isa Resident ? x : last(push!(made, Resident(x; options...)))
        end
        GC.@preserve held use(Ptr{Cvoid}[Base.unsafe_convert(Ptr{Cvoid}, x) for x in held])
    finally
        foreach(free!, made)
    end
end

function number_or_resident(x::Resident)
    ndims(x) > 0 && return x
    number = Array(x)[]
    free!(x)
    number
end

function reversed_subscripts(text)
    sides = split(filter(!isspace, text), "->"; limit = 2)
    labels = filter(!in(",."), collect(sides[1]))
    once = join(sort(filter(label -> count(==(label), labels) == 1, labels)))
    output = length(sides) == 2 ? sides[2] : (occursin("...", text) ? "..." : "") * once
    join(reverse.(split(sides[1], ",")), ",") * "->" * reverse(output)
end

function resident_einsum(text, @nospecialize(operands), options)
    subscripts = reversed_subscripts(text)
    result = with_handles(operands, options) do handles
        new_resident(options) do context, made
            with_control() do control
                @checked einfold_array_einsum(context::Ptr{Cvoid}, subscripts::Cstring, length(handles)::Csize_t,
                                              handles::Ptr{Ptr{Cvoid}}, control::Ref{CControl},
                                              made::Ref{Ptr{Cvoid}})
            end
        end
    end
    number_or_resident(result)
end

for (reduction, name) in (:sum => "sum", :prod => "prod", :minimum => "min", :maximum => "max")
    @eval function Base.$reduction(x::Resident; dims = :)
        listed = dims === (:) ? nothing : Int32[ndims(x) - d for d in unique(dims) if d <= ndims(x)]
        axes = something(listed, C_NULL)
        result = new_resident() do context, made
            @checked einfold_array_reduce(context::Ptr{Cvoid}, $name::Cstring, x::Ptr{Cvoid},
                                          length(something(listed, ()))::Csize_t, axes::Ptr{Int32},
                                          made::Ref{Ptr{Cvoid}})
        end
        isnothing(listed) ? number_or_resident(result) : result
    end
end

const NUMPY_NAMES = Dict{Tuple{Any,Int},String}(
    [(getfield(Base, f), 1) => string(f) for f in
     (:sqrt, :cbrt, :exp, :exp2, :expm1, :log, :log2, :log10, :log1p, :sin, :cos, :tan, :sinh, :cosh, :tanh,
      :floor, :ceil, :trunc, :sign, :isnan, :isinf, :isfinite)]...,
    (-, 1) => "negative", (abs, 1) => "absolute", (conj, 1) => "conjugate", (!, 1) => "logical_not",
    (+, 2) => "add", (-, 2) => "subtract", (*, 2) => "multiply", (/, 2) => "divide", (^, 2) => "power",
    (<, 2) => "less", (<=, 2) => "less_equal", (>, 2) => "greater", (>=, 2) => "greater_equal",
    (==, 2) => "equal", (!=, 2) => "not_equal", (&, 2) => "bitwise_and", (|, 2) => "bitwise_or",
    (min, 2) => "minimum", (max, 2) => "maximum", (hypot, 2) => "hypot", (ifelse, 3) => "where")

struct ResidentStyle <: Broadcast.BroadcastStyle end
Broadcast.BroadcastStyle(::Type{<:Resident}) = ResidentStyle()
Broadcast.BroadcastStyle(style::ResidentStyle, ::Broadcast.AbstractArrayStyle) = style
Broadcast.broadcastable(x::Resident) = x
Broadcast.instantiate(expression::Broadcasted{ResidentStyle}) = expression

function Base.copy(@nospecialize(expression::Broadcasted{ResidentStyle}))
    f, operands = expression.f, Any[expression.args...]
    if f === Base.literal_pow
        f, operands = ^, Any[operands[2], only(typeof(operands[3][]).parameters)]
    elseif f in (+, *) && length(operands) > 2
        operands = Any[Broadcast.broadcasted(f, operands[1:end-1]...), last(operands)]
    end
    name = get(NUMPY_NAMES, (f, length(operands))) do
        throw(ArgumentError("$f cannot be broadcast over a Resident. Copy that with Array(x)."))
    end
    made = Resident[]
    try
        for (i, x) in enumerate(operands)
            x isa Broadcasted && (operands[i] = Broadcast.materialize(x))
            x isa Broadcasted && operands[i] isa Resident && push!(made, operands[i])
        end
        # A number takes the type that Julia would give it beside the arrays.
        T = promote_type((eltype(x) for x in operands[(f === ifelse ? 2 : 1):end])...)
        with_handles([x isa Number && !(x isa Bool) ? T(x) : x for x in operands]) do handles
            new_resident() do context, result
                @checked einfold_array_apply(context::Ptr{Cvoid}, name::Cstring, length(handles)::Csize_t,
                                             handles::Ptr{Ptr{Cvoid}}, result::Ref{Ptr{Cvoid}})
            end
        end
    finally
        foreach(free!, made)
    end
end
