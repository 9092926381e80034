"""The way from a public function to a back end, written once for all operations.

`Operator.__call__`, in operator.py, is that way. The other modules are its steps.
"""
