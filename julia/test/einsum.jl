@testset "whole expressions" begin
    A, B, C = rand(ComplexF64, 70, 50), rand(50, 60), rand(Float32, 60, 40)
    for place in PLACES
        @test einsum("ij,jk,kl->il", A, B, C; place...) ≈ A * B * C
    end
    @test Einfold.last_report()["devices"] == ["sim:0", "sim:1", "sim:2"]
    @test Einfold.last_report()["peak_device_bytes"] <= 64 * 1024
    @test einsum([(:row, 2), (2, "last")] => ("last", :row), A, B) ≈ transpose(A * B)
    @test einsum([(i, i + 1) for i in 1:70] => (1, 71), fill([0 1; 1 0], 70)...) == I
    @test einsum("αα,", [1 2; 3 4], 2) === 10
    @test einsum("i,i", 1:3, [true, false, true] .& true) === 4
    @test einsum("ij,jk", zeros(2, 0), zeros(0, 3)) == zeros(2, 3)
    @test einsum("i->i", Float16[1, 2]) isa Vector{Float16}
    @test einsum("i->", Int8[100, 100]; dtype = Int32) === Int32(200)
end

@testset "views go in without copies" begin
    T = rand(ComplexF64, 6, 8, 4)
    M = T[:, :, 1]
    strided = Any[T, view(T, 5:-2:1, :, 2), view(T, 2, 3, 4), M', transpose(M), M[:, 1]',
                  view(M', 2:5, 6:-1:1), PermutedDimsArray(T, (3, 1, 2)), view(T, 3:20),
                  reshape(view(T, :, :, 2:3), 12, 8), reinterpret(Float64, M)]
    for array in strided
        @test !isnothing(Einfold.in_place(array))
        @test einsum("...->...", array) == (ndims(array) == 0 ? array[] : array)
    end
    for array in Any[view(M, [3, 1], :), Diagonal([1.0, 2]), trues(3, 2), Symmetric(rand(3, 3)),
                     reshape(view(M, 1:3, 1:4), 12), view(M, 2:1, :)]
        @test einsum("...->...", array) == array
    end
    @test einsum("ijk,ijk", conjugated(T), T) ≈ norm(T)^2
    large = rand(ComplexF64, 500, 500)
    trace() = einsum("ij,ji", large', large)
    @test trace() ≈ norm(large)^2
    @test @allocated(trace()) < sizeof(large) ÷ 20
end

@testset "in place, with alpha and beta" begin
    A, B, C = rand(ComplexF64, 50, 70), rand(ComplexF64, 50, 60), rand(ComplexF64, 80, 60)
    for place in PLACES
        out = copy(C)
        einsum!(view(out, 6:75, :), "ij,jk->ik", A', B; alpha = 2im, beta = -0.5, place...)
        @test out ≈ [C[1:5, :]; 2im * A' * B - C[6:75, :] / 2; C[76:80, :]]
        @test einsum!(fill(NaN + 0im, 70, 60), "ij,jk->ik", A', B; alpha = 3, place...) ≈ 3A' * B
    end
    S = rand(40, 40)
    expected = S * S + S
    @test einsum!(S, "ij,jk->ik", S, S; beta = 1) ≈ expected
end

@testset "mapped arrays and files" begin
    mktempdir() do folder
        mapped(name) = open(io -> mmap(io, Matrix{Float64}, (300, 300)), joinpath(folder, name), "w+")
        A, out = rand!(mapped("a")), mapped("out")
        einsum!(out, "ij,kj,kl->il", A, A, A; host_memory = "256KiB")
        @test out ≈ A * A' * A
        @test Einfold.last_report()["peak_host_bytes"] <= 256 * 1024
        file = einsum!(joinpath(folder, "a.npy"), "ij->ij", A[:, 1:7])
        @test einsum("ij->ji", file) == A[:, 1:7]'
    end
end

@testset "plans" begin
    plan = Einfold.plan("ij,jk->ik", (30, 20), (20, 10); dtype = Float32)
    @test Einfold.report(plan)["flops"] == 2 * 30 * 20 * 10
    @test occursin("stage 1", string(plan))
    pairs = [(rand(Float32, 30, 20), rand(Float32, 20, 10)) for _ in 1:8]
    @test all(fetch, [Threads.@spawn(plan(A, B) ≈ A * B) for (A, B) in pairs])
    A, B = pairs[1]
    @test plan(A, copy(B')') isa Matrix{Float32}
    for alpha in (2, 3)
        @test einsum!(ones(Float32, 30, 10), plan, A, B; alpha, beta = 1) ≈ alpha * A * B .+ 1
    end
    @test_throws ArgumentError plan(B, A)
    mktempdir() do folder
        Einfold.save_plan(joinpath(folder, "plan.json"), plan)
        @test Einfold.load_plan(joinpath(folder, "plan.json"), A, B)(A, B) ≈ A * B
    end
    huge = Einfold.plan("ij,jk->ik", (10^5, 10^5), (10^5, 10^5); devices = "sim:2", device_memory = "8g")
    @test 0 < Einfold.report(huge)["peak_device_bytes"] <= 8 * 2^30
end

@testset "options and errors" begin
    A = rand(200, 200)
    Einfold.with_options(devices = "sim:1") do
        einsum("ij,jk", A, A)
        @test Einfold.last_report()["devices"] == ["sim:0"]
        einsum("ij,jk", A, A; devices = :cpu)
        @test Einfold.last_report()["devices"] == ["cpu"]
    end
    @test_throws "Did you mean device_memory?" einsum("ij", A; device_memroy = 1)
    @test_throws ArgumentError einsum("ijk", A)
    @test_throws "BigFloat" einsum("i", BigFloat[1])
    @test_throws "strided" einsum!(view(A, [1, 3], 1), "i->i", [1.0, 2])
    @test_throws "alpha must be real" einsum!(copy(A), "ij->ij", A; alpha = im)
    refusal = try
        einsum("ij,jk", A, A; devices = "sim:1", device_memory = 100)
    catch failure
        failure
    end
    @test refusal isa Einfold.BudgetError && refusal.needed > refusal.available == 100
    @test occursin("Use device_memory = $(refusal.needed) or more", refusal.msg)
    @test einsum("ij,jk", A, A; devices = "sim:1", device_memory = refusal.needed) ≈ A * A
end

@testset "arrays that mean more than their memory" begin
    A = rand(ComplexF64, 4, 4)
    wrappers = [Symmetric, Hermitian, UpperTriangular, UnitLowerTriangular, UpperHessenberg, Diagonal,
                Tridiagonal]
    for wrap in wrappers, M in Any[wrap(A), wrap(A)', view(wrap(A), 1:3, 1:3)]
        @test einsum("ij->ij", M) == M
        @test_throws "strided" einsum!(M, "ij->ij", Matrix(M))
    end
    @test Einfold.inv(UpperTriangular(A)) ≈ inv(UpperTriangular(A))
    @test_throws "Missing" einsum("i->", [1.0, missing])
    @test_throws "Rational" Einfold.inv([1//2;;])
end
