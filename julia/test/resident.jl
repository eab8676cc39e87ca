@testset "resident arrays on $(place.devices)" for place in PLACES
    Einfold.with_options(; place...) do
        A, B, v = rand(ComplexF64, 30, 20), rand(20, 40), rand(Float32, 30)
        a, b, w = Einfold.Resident(A), Einfold.Resident(B), Einfold.Resident(v)
        c = einsum("ij,jk", a, b)
        @test (size(c), eltype(c)) == ((30, 40), ComplexF64)
        @test Array(einsum("ik,jk->ji", c, B)) ≈ B * transpose(A * B)
        @test Array(Einfold.Resident(A')) == A'
        @test Array(@. abs(a)^2 * w + v + 1) ≈ @. abs(A)^2 * v + v + 1
        @test Array(ifelse.(w .> 0.5, 2 .* w, 0)) == ifelse.(v .> 0.5, 2 .* v, 0)
        @test eltype(2 .* w) == Float32
        @test Array(sum(b; dims = 2)) ≈ sum(B; dims = 2)
        @test maximum(b) == maximum(B)
        @test_throws "cannot be broadcast" gcd.(w, w)
        doubled = 2 .* w
        Einfold.free!(w)
        @test Array(doubled) == 2v
        @test_throws "has been freed" sum(w)
    end
end

@testset "a resident array stays on the GPU" begin
    Einfold.with_options(devices = "sim:1") do
        x = Einfold.Resident(ones(50, 50))
        sum(x)
        einsum("ij,jk", x, x)
        @test Einfold.last_report()["bytes_to_device"] == 0
    end
end
