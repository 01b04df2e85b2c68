# Spends its time in the standard library, and in a block that the library calls.
require "set"

def weigh(item)
  i = 0
  i += 1 while i < item
end

def build_index
  Set.new(1..100).each { |item| weigh(item) }
end

$stdout.sync = true
puts "ready"
build_index while true
