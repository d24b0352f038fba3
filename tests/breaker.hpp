#pragma once

#include <string>
#include <vector>

#include "confined.hpp"
#include "core/operation.hpp"

namespace treadle::test {

/// Makes one change to a valid operation, and notes it in the log. Most changes make it invalid,
/// and the others make it huge, empty or odd. Throws where a descriptor's constructor does.
void break_operation(detail::Operation& op, RequestDraws& draws, RequestLog& log);

/// The members that `break_operation` knows of.
std::vector<std::string> member_names(detail::Operation op);
/// How many the operation's struct has.
int member_count(const detail::Operation& op);

}  // namespace treadle::test
