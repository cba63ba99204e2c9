// Takes host code from a family's number to its type.
#pragma once

namespace fusednll {

template <class... Members>
struct FamilyList {
  template <class Visitor>
  static void for_each(Visitor visitor) {
    (visitor(Members{}), ...);
  }

  template <class Visitor>
  static void visit(int index, Visitor visitor) {
    for_each([&](auto family) {
      if (index-- == 0) visitor(family);
    });
  }
};

}  // namespace fusednll
