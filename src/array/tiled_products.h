// Products that join a fusion. One that nothing keeps is computed a tile at a time, and the
// formula that reads it runs on each tile, so it is never stored whole.
#pragma once

#include "array/fusion.h"
#include "expr/expression.h"

namespace einfold::arrays {

struct Product {
  Subscripts subscripts;
  Expression expression;
};

// Whether a product with this result is put off, since not storing it would save much.
bool is_worth_deferring(const Tensor& result, const std::vector<Array>& operands,
                        const Context& context);

// Whether the view has each element of the product's result once, on the same axes in any order.
bool reads_whole_product(const View& view, const Step& product);

// Computes and stores the whole result.
void run_product(const Step& product, const Context& context);

// As evaluate(), for a fusion that reads the results of these steps, which get no storage.
bool evaluate_with_products(const Fusion& fusion, std::span<const Step> products,
                            const Context& context);

}  // namespace einfold::arrays
