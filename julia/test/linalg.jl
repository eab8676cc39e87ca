@testset "factorizations of adjoints on $(place.devices)" for place in PLACES
    place = (; place..., device_memory = place === TINY ? "96KiB" : place.device_memory)
    A, S = randn(ComplexF64, 80, 100)', (randn(ComplexF64, 90, 90) + 30I)'
    B, H = randn(ComplexF64, 3, 90)', copy(S' * S)'
    Einfold.with_options(; place...) do
        values, vectors = eigh(H)
        @test H * vectors ≈ vectors * Diagonal(values)
        @test eigvalsh(H; subset = 2:4, uplo = :U) ≈ values[2:4]
        U, s, V = Einfold.svd(A)
        @test U * Diagonal(s) * V' ≈ A
        @test Einfold.svdvals(A) ≈ svdvals(Matrix(A))
        part = Einfold.svd(A; subset = 2:4)
        @test part.S ≈ s[2:4] && A * part.V ≈ part.U * Diagonal(part.S)
        Q, R = Einfold.qr(A)
        @test Q * R ≈ A && Q'Q ≈ I && istriu(R)
        @test Einfold.cholesky(H) ≈ cholesky(Hermitian(Matrix(H))).L
        @test Einfold.solve(S, B) ≈ S \ B
        @test Einfold.inv(S) * S ≈ I
        @test Einfold.pinv(A) ≈ pinv(Matrix(A))
        b = randn(ComplexF64, 100)
        fit = Einfold.lstsq(A, conjugated(b))
        @test fit.X ≈ Matrix(A) \ conj(b) && fit.rank == 80
    end
end

@testset "wrappers, batches and given results" begin
    X = randn(ComplexF64, 6, 6) + 20I
    for uplo in (:U, :L)
        H = Hermitian(X, uplo)
        @test eigvalsh(H) ≈ eigvals(H)
        @test Einfold.cholesky(H) ≈ cholesky(H).L
    end
    batch, b = randn(5, 5, 2, 3), randn(5, 4, 2)
    solutions = Einfold.solve(batch, b)
    @test solutions[:, :, 2, 3] ≈ batch[:, :, 2, 3] \ b[:, :, 2]
    @test Einfold.svd(batch).S[:, 1, 2] ≈ svdvals(batch[:, :, 1, 2])
    @test size(Einfold.qr(randn(5, 3); full = true).Q) == (5, 5)

    H = Matrix(Hermitian(X))
    values, vectors = eigh!(zeros(6), view(zeros(ComplexF64, 12, 6), 1:2:12, :), H)
    @test H * vectors ≈ vectors * Diagonal(values)
    L = copy(H)
    @test Einfold.cholesky!(L) === L && L * L' ≈ H
    @test Einfold.dry_run(:eigh, (4000, 4000); dtype = Float32)["flops"] > 4000.0^3
    @test_throws Einfold.NumericalError Einfold.cholesky(-H)
    @test_throws "square" eigh(rand(2, 3))
    @test_throws ArgumentError eigh(H; subset = 0:2)
end

@testset "a fit in single precision" begin
    years = Float32.(2000:2020)
    @test Einfold.lstsq([one.(years) years], 2years .- 4000).X ≈ [-4000, 2]
end

@testset "solvers" begin
    X, b = randn(ComplexF64, 7, 7), randn(ComplexF64, 7, 2)
    A, S = Hermitian(X, :U), Hermitian(X' * X + I, :L)
    values, vectors = eigh(A, S)
    @test A * vectors ≈ S * vectors * Diagonal(values)
    @test eigvalsh(Matrix(A), S) ≈ values
    @test Einfold.solve(S, b; posdef = true) ≈ S \ b
    @test Einfold.solve(UnitUpperTriangular(X), b) ≈ UnitUpperTriangular(X) \ b
    @test Einfold.solve_triangular(X, b; trans = :C) ≈ LowerTriangular(X)' \ b
    @test Einfold.det(X) ≈ det(X)
    @test all(Einfold.logabsdet(X) .≈ logabsdet(X))
    @test eigh_apply(w -> cis.(w), A, b).X ≈ exp(im * Matrix(A)) * b
    @test_throws DomainError eigh_apply(w -> sqrt.(w .- 99), A, b)
end
