# @package _global_
# scikit-learn's 1,797 handwritten digits, 8x8.
datasource:
  kind: digits
