# What the library says of a run, and of the machine.

"""
    Einfold.last_report()

What the latest call on this thread cost, as a `Dict` with keys such as `"flops"`,
`"peak_host_bytes"` and `"devices"`, or `nothing` before the first.
"""
function last_report()
    text = @ccall libeinfold.einfold_last_report()::Cstring
    text == C_NULL ? nothing : parse_json(unsafe_string(text))
end

"What [`doctor`](@ref) found. It prints for people, and `report` has the same as a `Dict`."
struct Diagnosis
    healthy::Bool
    report::Dict{String,Any}
    text::String
end

Base.show(io::IO, diagnosis::Diagnosis) = print(io, rstrip(diagnosis.text))

"""
    Einfold.doctor(; options...)

Examines this machine, and runs small jobs on its devices. Returns a [`Diagnosis`](@ref).
"""
function doctor(; options...)
    json, text = with_context(options) do context
        json, text = Ref{Cstring}(), Ref{Cstring}()
        @checked einfold_doctor(context::Ptr{Cvoid}, json::Ref{Cstring}, text::Ref{Cstring}) begin
            unsafe_string(json[]), unsafe_string(text[])
        end
    end
    report = parse_json(json)
    Diagnosis(report["healthy"], report, text)
end
