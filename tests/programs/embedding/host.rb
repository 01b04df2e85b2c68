# Alternates between Ruby and embedded Python. The argument is the path of python_runner.
require "fiddle"

RUN_PYTHON = Fiddle::Function.new(Fiddle.dlopen(ARGV[0])["run_python"], [], Fiddle::TYPE_VOID)

def hostInner
  i = 0
  i += 1 while i < 200_000
end

def hostOuter
  hostInner
  RUN_PYTHON.call
end

hostOuter
warn "ready"
loop { hostOuter }
