@testset "gradients" begin
    A, B, C = (rand(-2:2, 30, 30) .+ im .* rand(-2.0:2.0, 30, 30) for _ in 1:3)
    for options in PLACES
        value, (dA, dB, again) = value_and_grad("ij,jk,kl->il", A, B, A; cotangent = C, options...)
        @test value == A * B * A
        @test dB == transpose(A) * C * transpose(A)
        @test dA === again
        @test dA == C * transpose(B * A) + transpose(A * B) * C
    end

    x = rand(-2.0:2.0, 30)
    plan = Einfold.plan("i,ij,j,,->", x, A', x, 2, 2)
    value, gradients = value_and_grad(plan, x, A', x, 2, 2)
    @test gradients[1] == real(4 * (A' + conj(A)) * x)
    @test gradients[2] == 4 * x * x'
    @test gradients[4] == gradients[5] == value / 2
    @test value_and_grad(plan, x, A', x, 2, 2; wrt = 2, cotangent = im)[2] == 4im * x * x'

    S, y = Einfold.Sparse(([1, 2], [2, 1]), [3.0, 3.0], (2, 2)), [1.0, 2.0]
    for operand in (S, Einfold.symmetric(S, [(1, 2)]))
        @test value_and_grad("ij,i,j->", operand, y, y) == (12, [nothing, [12, 6], [12, 6]])
    end
    @test_throws "there are 5 operands" value_and_grad(plan, x, A', x, 2, 2; wrt = [6])
    @test_throws "need a cotangent" value_and_grad("ij,jk", A, B)
end
