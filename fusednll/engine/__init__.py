"""From a described call to a loss: routing, autograd, and the operators that compilers see."""
