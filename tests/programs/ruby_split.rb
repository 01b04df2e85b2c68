# Ledger#heavy does three times the work of Ledger.light. ARGV[0] selects the execution context.
# Comments that start with "line:" mark the lines that the tests search for.
module Books
  class Ledger
    def heavy(n)
      i, n = 0, 3 * n
      i += 1 while i < n # line: heavy
    end

    def self.light(n)
      i = 0
      i += 1 while i < n # line: light
    end

    # The random length prevents aliasing with the sampling period.
    def run_iteration
      [rand(2000..6000)].each do |n|
        "text" =~ /x/
        heavy(n) # line: call
        Ledger.light(n)
      end
    end

    def run
      run_iteration while true
    end

    def recurse(depth)
      depth.zero? ? run : recurse(depth - 1)
    end
  end
end

ledger = Books::Ledger.new
$stdout.sync = true
case ARGV[0]
when "thread" then worker = Thread.new { ledger.run }
when "fiber" then worker = Thread.new { Fiber.new { ledger.run }.resume }
when "yjit" then 100.times { ledger.run_iteration }
end
puts "ready"
case ARGV[0]
when "thread", "fiber" then worker.join
when "deep" then ledger.recurse(Integer(ARGV[1]))
when "fork"
  while $stdin.gets
    Process.wait(fork do
      ledger.run_iteration while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < 0.3
    end)
    puts "done"
  end
else ledger.run
end
