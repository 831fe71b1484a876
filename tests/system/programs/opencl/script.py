"""An ordinary PyOpenCL script. It asks for no profiling, and leaves its events to the garbage collector."""

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void add_one(global int *cells) { cells[get_global_id(0)] += 1; }
kernel void negate(global int *cells) { cells[get_global_id(1) * 64 + get_global_id(0)] *= -1; }
"""

context = cl.create_some_context(interactive=False)
first, second = cl.CommandQueue(context), cl.CommandQueue(context)
program = cl.Program(context, SOURCE).build()
add_one, negate = program.add_one, program.negate
cells = np.zeros(4096, np.int32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, cells.nbytes)

cl.enqueue_copy(first, buffer, cells)
for _ in range(3000):
    cycle = [add_one(first, cells.shape, (64,), buffer)]
    cycle.append(cycle)
first.finish()
kept = [negate(second, (64, 64), None, buffer) for _ in range(77)]
cl.enqueue_copy(second, cells, buffer)
assert (cells == -3000).all()
