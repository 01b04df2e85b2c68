# See growth.c. This program has only buffers.
KEPT = []

def use_scratch
  ("x" * (40 << 20)).size
end

def fill_cache
  KEPT << "x" * (2 << 20)
end

$stdout.sync = true
$stdin.each_line do |line|
  line.to_i.times do
    use_scratch
    fill_cache
  end
  GC.start
  puts "done"
end
