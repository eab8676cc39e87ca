@testset "symmetric and packed tensors" begin
    n = 9
    raw = rand(-3.0:3, n, n, n)
    T = sum(permutedims(raw, order) for order in ([1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]))
    U = rand(-2.0:2, n, 7)
    expected = einsum("ijk,il,jm,kn->lmn", T, U, copy(U), copy(U))
    distinct(A) = [A[i, j, k] for i in axes(A, 1) for j in 1:i for k in 1:j]
    for place in PLACES
        result = einsum("ijk,il,jm,kn->lmn", Einfold.symmetric(T, [(1, 2, 3)]), U, U, U; packed = true, place...)
        @test result.axes == [(1, 2, 3)] && result.data == distinct(expected) && Array(result) == expected

        out = Einfold.Packed(zeros(28, 7), (7, 7, 7), [(1, 2)])
        einsum!(out, "ijk,il,jm,kn->lmn", Einfold.Packed(distinct(T), size(T), [(1, 2, 3)]), U, U, U; place...)
        @test Array(out) == expected
    end
    P = Einfold.Packed([2.0, 1im, 2], (2, 2), [(1, 2)])
    @test einsum("ij->ij", conjugated(P)) == [2 -1im; -1im 2]
    @test eigvalsh(Einfold.Packed([2.0, 1, 2], (2, 2), [(1, 2)])) ≈ [1, 3]
    @test_throws "is not symmetric" einsum("ijk->i", Einfold.symmetric(raw, [(1, 2)]))
    @test_throws "needs data of shape (6,)" einsum("ij->i", Einfold.Packed(zeros(5), (3, 3), [(1, 2)]))
    @test_throws "no symmetry follows" einsum!(Einfold.Packed(zeros(45), (n, n), [(1, 2)]), "ijk->ij", raw)
end
