"""Users' own families: `@family` turns a few lines of torch into a likelihood with kernels.

    function --tracing--> graph --definition--> text, whose hash is the family's name
                            |--derivatives--> expressions, which become C++ and Triton as any family's do
                            '--replay-------> the reference

Everything after tracing starts from the text, so a stored program needs nothing else.
"""
