// See sim_ptx.h.
