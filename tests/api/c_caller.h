/* Checks of the C ABI that are written in C. */
#pragma once

int c_contracts_with_options(void);
int c_plans_once_and_runs_often(void);
int c_saves_and_loads_a_plan(const char* path);
int c_gets_errors_as_statuses(void);
int c_factors_and_gets_a_status(void);
int c_passes_structs_of_other_sizes(void);
int c_streams_its_own_stores(void);
int c_hears_of_a_store_that_fails(void);
int c_sums_the_gradients_of_an_operand_and_its_conjugate(void);
int c_decomposes_into_its_own_memory(void);
