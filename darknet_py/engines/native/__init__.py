"""Our own CPU engine: a few general kernels, compiled once for a processor, and a planner.

    once for a processor    the kernels --language--> LLVM --compiler--> cached machine code
    for each model          Plan --layout, planner--> checked calls --program--> words in memory
    for each image          the threads claim tasks of calls; numpy decodes the slots that pass

A map is a matrix with a row for each pixel and a column for each channel. Read `calls` first: it
says what each kernel takes, and it is the only way by which an address reaches one.
"""
