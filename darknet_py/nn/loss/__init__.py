"""The heads' losses.

Darknet differentiates nothing: each head writes a delta, and for the IoU losses no function has
that gradient. So each term here pairs a value that measures the error with the delta itself.
"""
