"""The prediction methods, one file or folder each.

A method is a coroutine from `Sources` to a `Model`. Its file ends with its `MethodSpec`, which
`study/method_specs.py` lists.
"""
