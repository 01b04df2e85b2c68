# secrets.rb COMMAND...: uses CPU time in code whose file names contain $SECRET. COMMAND flushes the
# recorder: first so that it attaches, then so that it reads the names before the process exits.
def get_cpu_time = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

def run_as(name, file)
  eval("def #{name}(stop) = (300.times {} while get_cpu_time < stop)", TOPLEVEL_BINDING, file)
  send(name, get_cpu_time + 0.06)
end

secret = ENV["SECRET"]
run_as("warm_up", "warm_up.rb")
system(*ARGV, exception: true)
run_as("in_url", "https://user:#{secret}@example.org/a.rb?key=#{secret}")
run_as("in_source", "password = '#{secret}'")
run_as("in_plain", "(eval at plain.rb:3)")
system(*ARGV, exception: true)
