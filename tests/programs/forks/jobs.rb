# Forks one process per job. Reads "KIND COUNT" lines from stdin, and prints "done" for each.
$stdout.sync = true

def burn_cpu(seconds)
  deadline = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) + seconds
  while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < deadline
    i = 0
    i += 1 while i < 20_000 # line: burn_cpu
  end
end

module Billing
  def inherited_inner = [1].each_with_index { burn_cpu(0.01) }
end

class Job
  include Billing
  def inherited_outer = inherited_inner
end

# The methods that two calls define differ only in their class name.
def define_class(name)
  eval("class #{name}; def run(time) = burn_cpu(time); end", TOPLEVEL_BINDING)
end

def run_job(kind, number)
  File.write("/proc/self/comm", format("%s%03d", kind, number))
  case kind
  when "warmup" then burn_cpu(0.01)
  when "inherited" then Job.new.inherited_outer
  when "own"
    name = format("Own%03d", number)
    define_class(name)
    Object.const_get(name).new.run(number % 16 == 0 ? 0.5 : 0.004)
  when "extension"
    require ARGV[number % 2]
    Extension.send(Extension.singleton_methods.first) { burn_cpu(number % 7 == 0 ? 0.1 : 0.004) }
  when "autoload"
    Array.new(number * 7) { +"moves the heap" }
    define_class("Autoloaded")
    Autoloaded.new.run(0.01)
  end
end

puts "ready"
$stdin.each_line do |line|
  kind, count = line.split
  count.to_i.times do |number|
    pid = fork { run_job(kind, number); exit!(0) }
    define_class(format("Own%03d", 500 + number)) if kind == "own"
    Process.wait(pid)
    abort "job #{number} failed" unless $?.success?
  end
  puts "done"
end
