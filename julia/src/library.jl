# Finding the library, and calling it: statuses become exceptions, and Ctrl-C ends long work.

libeinfold::String = ""

function find_library()
    name = "libeinfold.so.0"
    package = dirname(@__DIR__)
    installed = joinpath(package, "..", "..", "..", "lib", name)
    built = [joinpath(package, "..", "build", preset, "lib", name) for preset in ("release", "dev")]
    found = filter(isfile, [installed; sort(built; by = mtime, rev = true)])
    path = get(ENV, "EINFOLD_LIBRARY", isempty(found) ? name : normpath(first(found)))
    try
        Libdl.dlopen(path)
    catch failure
        throw(SetupError("""
            $(sprint(showerror, failure))
              Run `make install-julia` in einfold's checkout, or set EINFOLD_LIBRARY to its $name."""))
    end
    path
end

"The job does not fit. `needed` and `available` are in bytes."
struct BudgetError <: Exception
    msg::String
    needed::Int64
    available::Int64
end

"The environment is at fault: a device, a library, a disk or a limit."
struct SetupError <: Exception
    msg::String
end

"A matrix is singular, not positive definite or not finite, or an iteration did not converge."
struct NumericalError <: Exception
    msg::String
end

Base.showerror(io::IO, failure::Union{BudgetError,SetupError,NumericalError}) =
    print(io, typeof(failure), ": ", failure.msg)

# A flag of einfold's, and perhaps its value. Other programs' flags have "=" or stand in backquotes.
const FLAG = r"`[^`]*`|(?<![^\s(])--(\w[-\w]*)(?![-\w=/])(?: (\d+(?:\.\d+)? ?[KMGTPE]iB|\d+ bytes|\d+(?![\w:%]|\.\d)|cpu|warn|float\d+))?"

# The library's text, which names options by the command's flags, with Julia's keywords.
function in_keywords(text)
    startswith(text, "in EINFOLD_CONFIG") && return text
    replace(text, FLAG => function (found)
        flag, value = match(FLAG, found)
        isnothing(flag) && return found
        name = replace(flag, '-' => '_')
        isnothing(value) && return name
        value = chopsuffix(value, " bytes")
        all(isdigit, value) ? "$name = $value" : "$name = \"$value\""
    end)
end

# By the numbers of einfold_status. The message belongs to the thread, so no task switch may come first.
function exception_for(status)
    message = in_keywords(unsafe_string(@ccall libeinfold.einfold_last_error()::Cstring))
    kept = pop!(task_local_storage(), :einfold_callback_failure, nothing)
    status in (2, 8) && !isnothing(kept) && return kept
    status in (2, 6) && return ArgumentError(message)
    status == 4 && return SetupError(message)
    status == 5 && return NumericalError(message)
    status == 7 && return InterruptException()
    status == 3 || return ErrorException(message)
    needed, available = Ref{Int64}(), Ref{Int64}()
    @ccall libeinfold.einfold_last_budget(needed::Ref{Int64}, available::Ref{Int64})::Cvoid
    BudgetError(message, needed[], available[])
end

# Any of the library's threads may warn, and logging may switch tasks. So lines are queued until
# the call returns.
const log_lines = Tuple{Cint,String}[]
const log_lock = Threads.SpinLock()

function note_line(level::Cint, text::Cstring, ::Ptr{Cvoid})
    @lock log_lock push!(log_lines, (level, unsafe_string(text)))
    nothing
end

function forward_warnings()
    handler = @cfunction(note_line, Cvoid, (Cint, Cstring, Ptr{Cvoid}))
    @ccall libeinfold.einfold_set_log_handler(handler::Ptr{Cvoid}, C_NULL::Ptr{Cvoid})::Cvoid
end

function check(read, status)
    outcome = status == 0 ? read() : exception_for(status)
    for (level, text) in @lock log_lock splice!(log_lines, eachindex(log_lines))
        level == 1 ? (@warn in_keywords(text)) : (@info in_keywords(text))
    end
    status == 0 ? outcome : throw(outcome)
end

"""
    @checked einfold_function(argument::Type, ...) [result]

Calls a function that returns a status. `result` is evaluated after a success and before any switch of
tasks, so it may read what the library keeps for the thread. Ctrl-C is held back meanwhile, since no
exception may pass through C++. From Julia 1.12 on, other threads can collect garbage during the call.
"""
macro checked(call, result = nothing)
    target = Expr(:call, :(libeinfold.$(call.args[1])), call.args[2:end]...)
    settings = VERSION >= v"1.12" ? [:(gc_safe = true)] : []
    esc(:(check(() -> $result, disable_sigint(() -> @ccall $(settings...) $target::Cint))))
end

pointer_or_null(::Nothing) = C_NULL
pointer_or_null(value) = pointer(value)

function should_stop(::Ptr{Cvoid})::Cint
    try
        reenable_sigint(() -> false)
    catch
        true
    end
end

struct CControl
    size::Csize_t
    stream::Ptr{Cvoid}
    alpha::Ptr{ComplexF64}
    beta::Ptr{ComplexF64}
    should_stop::Ptr{Cvoid}
    user_data::Ptr{Cvoid}
end

function with_control(use, alpha::Number = 1, beta::Number = 0)
    for factor in (alpha, beta)
        factor isa Integer && abs(factor) > 2^53 &&
            throw(ArgumentError("alpha and beta must be at most 2^53 if they are integers."))
    end
    factors = ComplexF64[alpha, beta]
    poll = @cfunction(should_stop, Cint, (Ptr{Cvoid},))
    GC.@preserve factors use(
        CControl(sizeof(CControl), C_NULL, pointer(factors, 1), pointer(factors, 2), poll, C_NULL))
end

"The library's version."
version() = VersionNumber(unsafe_string(@ccall libeinfold.einfold_version()::Cstring))

"Frees the memory that is kept between calls."
release_memory() = @ccall libeinfold.einfold_release_memory()::Cvoid
