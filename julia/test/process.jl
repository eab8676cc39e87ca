@testset "doctor" begin
    diagnosis = Einfold.doctor(devices = "cpu")
    @test diagnosis.healthy == diagnosis.report["healthy"]
    @test occursin("einfold", string(diagnosis))
    @test Einfold.version() == pkgversion(Einfold)
    @test Einfold.parse_json("""{"a": [1, -2.5e3, null, "\\"[\\u00e9\\n"], "b": {}}""") ==
          Dict("a" => [1, -2500, nothing, "\"[é\n"], "b" => Dict())
end

# Two BLAS that share symbols give wrong pivots or crash, depending on which was loaded first.
@testset "beside Julia's BLAS, loaded $order" for (order, flag) in (("first", true), ("last", false))
    @test run_julia("""
        import Libdl
        ours() = Libdl.dlopen($(repr(Einfold.libeinfold)), Libdl.RTLD_GLOBAL)
        $flag && ours()
        using LinearAlgebra
        A = rand(300, 300)
        expected = inv(A)
        ours()
        using Einfold
        print(Einfold.inv(A) ≈ expected ≈ inv(A), einsum("ij,jk", A, A) ≈ A * A)
        """) == "truetrue"
end

@testset "Ctrl-C ends a long call, and the next one works" begin
    @test run_julia(raw"""
        using Einfold
        Base.exit_on_sigint(false)
        A = rand(1500, 1500)
        chain(count, M) = einsum([(i, i + 1) for i in 1:count] => (1, count + 1), fill(M, count)...;
                                 search_seconds = 0.01, devices = "cpu", threads = 1)
        chain(2, rand(2, 2))
        run(`sh -c "sleep 0.5; kill -INT $(getpid())"`; wait = false)
        outcome = try chain(400, A) catch failure; failure end
        print(outcome isa InterruptException, chain(2, [1 2; 3 4]))
        """) == "true[7 10; 15 22]"
end
