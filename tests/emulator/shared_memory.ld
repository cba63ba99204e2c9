/* Gathers the static locals of fusednll::cuda, which are its __shared__ arrays, so that they can be poisoned. */
SECTIONS {
  .shared_memory (NOLOAD) : {
    HIDDEN(shared_memory_begin = .);
    *(.bss._ZZN8fusednll4cuda*)
    HIDDEN(shared_memory_end = .);
  }
} INSERT BEFORE .bss;
