@testset "decompose" begin
    T = randn(ComplexF64, 7, 2, 3, 5)
    Q, R = decompose("lpqr->lpx,xqr", T)
    @test Q isa Array && reshape(Q, 14, :) * reshape(R, :, 15) ≈ reshape(T, 14, 15)
    @test istriu(reshape(R, :, 15))
    U, S, V = decompose("lpqr->qxl,rpx", conjugated(T); method = :svd, TINY...)
    @test einsum("qxl,x,rpx->lpqr", U, S, V) ≈ conj(T)

    values = svdvals(reshape(T, 14, 15))
    U, S, V, info = decompose("lpqr->lpx,xqr", T; max_extent = 4, partition = :UV, return_info = true)
    @test isnothing(S) && size(U) == (7, 2, 4) && (info.full_extent, info.reduced_extent) == (14, 4)
    @test info.discarded_weight ≈ sum(abs2, values[5:end]) / sum(abs2, values)
    @test norm(einsum("lpx,xqr->lpqr", U, V) - T) ≈ norm(values[5:end])

    A, B = randn(40, 2, 3), randn(3, 2, 50)
    U, S, V = contract_decompose("lpk,kqr->lpk,kqr", A, B; rel_cutoff = 1e-10)
    @test length(S) == 3 && einsum("lpk,k,kqr->lpqr", U, S, V) ≈ einsum("lpk,kqr->lpqr", A, B)
    M = reshape(A, 80, 3) * reshape(B, 3, 100)
    @test decompose("ij->ix,xj", M; method = :randomized, max_extent = 3)[2] ≈ S

    @test decompose("ij->ix,xj", (1000, 1000); max_extent = 5)["peak_host_bytes"] > 2 * 8 * 10^6
    @test_throws "contract_decompose" decompose("ijk->ix,xj", A)
    @test_throws "partition" decompose("ij->ix,xj", M; partition = :S)
end
