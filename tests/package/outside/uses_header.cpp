#include <treadle/convert.hpp>

int main() { return static_cast<float>(treadle::bfloat16(257.0F)) == 256.0F ? 0 : 1; }
