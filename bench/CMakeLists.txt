add_executable(small_product small_product.cpp)
target_link_libraries(small_product PRIVATE einfold::einfold einfold_blas)
