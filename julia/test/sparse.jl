using SparseArrays

@testset "sparse operands" begin
    A = sparse(rand(1:90, 400), rand(1:70, 400), complex.(rand(-3:3, 400), rand(-3.0:3, 400)), 90, 70)
    B = rand(-2.0:2, 70, 20)
    for place in PLACES
        @test einsum("ij,jk->ik", A, B; place...) == A * B
        @test einsum("ji,jk->ik", A', B; place...) == conj(A) * B
        @test einsum("ji->ij", transpose(SparseMatrixCSC{ComplexF32,Int32}(A)); place...) == A
        @test einsum("i,ij->j", A[:, 3], A; place...) == transpose(A) * A[:, 3]
    end
    @test einsum("ij->ji", spzeros(2, 3)) == zeros(3, 2)

    wide = sparse([1, 3000], [2, 3000], [1.0, 2.0])
    einsum("ij->i", wide')
    @test (@allocated einsum("ij->i", wide')) < 10^6  # it takes 72 MB when dense

    T = Einfold.Sparse(([2, 1, 2], Int32[3, 1, 3], 1:3), [1.0, 2, 4], (2, 3, 3))
    @test einsum("ijk->ij", T) == [2 0 0; 0 0 5]
    @test Einfold.inv(Einfold.Sparse(([1, 2, 1, 2], [2, 1, 1, 2], [1, 1, 2, 2]), [2.0, 4, 1, 1], (2, 2, 2))) ==
          [0 0.25; 0.5 0;;; 1 0; 0 1]
    @test eigvalsh(Symmetric(sparse([2.0 1; 0 2]))) ≈ [1, 3]

    @test_throws "the index 0 must be from 1 to 2" einsum("i", Einfold.Sparse(([0],), [1.0], (2,)))
    @test_throws DimensionMismatch Einfold.Sparse(([1, 2],), [1.0], (2,))
    @test_throws "results are dense" einsum!(T, "ijk", T)
    @test_throws "must be a strided array" einsum!(A, "ij", A)
end
