# Reads the JSON that the library writes, since Julia's standard library has no parser.

const JSON_TOKEN = r"\"(?:[^\"\\]++|\\.)*+\"|[\[\]{}]|[^\s,:\[\]{}]+"

function parse_json(text::String)
    # Paths in it need not be UTF-8.
    valid = isvalid(text) ? text : map(char -> isvalid(char) ? char : '\ufffd', text)
    take_value!(String[token.match for token in eachmatch(JSON_TOKEN, valid)])
end

function take_value!(tokens)
    token = popfirst!(tokens)
    if token == "[" || token == "{"
        items = Any[]
        while !(first(tokens) in ("]", "}"))
            push!(items, take_value!(tokens))
        end
        popfirst!(tokens)
        return token == "[" ? items : Dict{String,Any}(items[i] => items[i+1] for i in 1:2:length(items))
    end
    startswith(token, '"') && return unescape_string(chop(token; head = 1))
    token == "null" && return nothing
    token in ("true", "false") && return token == "true"
    @something tryparse(Int64, token) parse(Float64, token)
end
