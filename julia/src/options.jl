# Options from keywords and from `with_options`.

const Options = Vector{Pair{Symbol,Any}}

options_in_force() = get(Options, task_local_storage(), :einfold_options)::Options

"""
    Einfold.with_options(f; options...)

Sets options for the calls that `f()` makes in this task. They are the command's flags with
underscores, such as `device_memory = "7500MiB"`. A call's own keywords win over them, and they win
over the variable `EINFOLD_CONFIG`.
"""
function with_options(f; options...)
    with_context(identity, options)  # a bad option fails here, not at some later call
    task_local_storage(f, :einfold_options, Options([options_in_force(); options...]))
end

option_text(value) = string(value)
option_text(values::Union{AbstractVector,Tuple}) = join(values, ",")
option_text(T::Type) = T <: Complex ? "complex$(8sizeof(T))" : lowercase(string(T))

function with_context(use, @nospecialize(keywords))
    options = append!(copy(options_in_force()), keywords)
    isempty(options) && return use(C_NULL)
    made = Ref{Ptr{Cvoid}}()
    @checked einfold_context_create(made::Ref{Ptr{Cvoid}})
    context = made[]
    try
        for (name, value) in options
            isnothing(value) && continue
            text = option_text(value)::String
            @checked einfold_context_set(context::Ptr{Cvoid}, name::Cstring, text::Cstring)
        end
        use(context)
    finally
        @ccall libeinfold.einfold_context_destroy(context::Ptr{Cvoid})::Cvoid
    end
end

# The element type of operands that are only shapes.
function dtype_option(keywords)
    given = [value for (name, value) in append!(copy(options_in_force()), keywords) if name == :dtype]
    position = findfirst(T -> !isempty(given) && option_text(T) == option_text(given[end]), ELEMENT_TYPES)
    isnothing(position) ? nothing : ELEMENT_TYPES[position]
end
