# Scenarios in which Ruby threads wait. README.md describes the commands.
require "socket"

WORKER_COUNT = 4
Thread.abort_on_exception = true

def start_loop(&body)
  Thread.new { loop(&body) }
end

def reload_settings(mutex)
  mutex.synchronize { sleep 0.2 }
  sleep 0.002
end

def read_settings(mutex)
  mutex.synchronize {}
  sleep 0.005
end

def start_lock
  mutex = Mutex.new
  start_loop { reload_settings(mutex) }
  WORKER_COUNT.times { start_loop { read_settings(mutex) } }
end

def call_upstream(socket)
  socket.write("?")
  socket.read(1)
end

def start_upstream(port)
  WORKER_COUNT.times do
    socket = TCPSocket.new("127.0.0.1", port)
    start_loop { call_upstream(socket) }
  end
end

def compute_checksum
  checksum = 0
  checksum = checksum * 31 % 65_521 + 1 while checksum >= 0
end

def start_gvl
  WORKER_COUNT.times { start_loop { compute_checksum } }
end

def wait_for_condition(mutex)
  mutex.synchronize { ConditionVariable.new.wait(mutex) }
end

def join_thread
  start_loop { wait_for_condition(Mutex.new) }.join
end

def start_primitives
  start_loop { join_thread }
end

def take_job
  Queue.new.pop
end

def accept_connection
  TCPServer.new("127.0.0.1", 0).accept
end

def start_idle
  WORKER_COUNT.times { start_loop { take_job } }
  start_loop { accept_connection }
end

$stdout.sync = true
$stdin.each_line do |line|
  scenario, *arguments = line.split
  send("start_#{scenario}", *arguments)
  puts "started"
end
