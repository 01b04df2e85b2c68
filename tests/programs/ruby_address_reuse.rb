# Defines, runs and frees code, so that addresses are reused. Generation N has a class GenN with a
# method work_N in the file gen_N.rb, and the process is named gN only while that method runs. With
# the argument "class" or "file", only that name differs between generations.
varies = ARGV[0]
puts "ready"
$stdout.flush
1.step do |n|
  class_name = "Gen#{varies == 'file' ? 0 : n}"
  method = "work_#{varies == 'all' ? n : 0}"
  generated = Object.const_set(class_name, Class.new)
  generated.class_eval(<<~CODE, "gen_#{varies == 'class' ? 0 : n}.rb")
    def #{method}(i) = (i -= 1 while i > 0)
  CODE
  File.write("/proc/self/comm", "g#{n}")
  generated.new.send(method, 1_500_000)
  File.write("/proc/self/comm", "between")
  Object.send(:remove_const, class_name)
  generated = nil
  n % 4 == 0 ? GC.compact : GC.start
end
