@testset "the names of release 0.1.0 still exist" begin
    factorizations = [:eigh, :eigvalsh, :svd, :svdvals, :qr, :cholesky, :solve, :inv, :pinv]
    exported = [:einsum, :einsum!, :conjugated, :eigh, :eigh!, :eigvalsh, :eigvalsh!, :decompose,
                :contract_decompose]
    qualified = [:BudgetError, :NumericalError, :SetupError, :Plan, :doctor, :dry_run, :last_report,
                 :load_plan, :lstsq, :plan, :report, :save_plan, :version, :with_options]
    @test isempty(setdiff(exported, names(Einfold)))
    all_names = [exported; qualified; factorizations; Symbol.(factorizations, :!)]
    @test isempty(filter(name -> !isdefined(Einfold, name), all_names))
end
