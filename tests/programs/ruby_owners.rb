# Calls a method of each type of owner (module, class, singleton, anonymous) in an infinite loop.
def spin = 300.times { }

module Shop
  module Taxed
    def tax = spin
    def self.rate = spin
  end

  module Logged
    def total = super
  end

  class Cart
    @label = "set after the name".freeze
    include Taxed
    prepend Logged
    def total = spin
    def self.open = spin
  end

  Item = Struct.new(:price) { def net = spin }
  Late = Class.new do
    @sizes = [1, 2]
    def named_late = spin
  end
end

anonymous = Class.new { def unnamed = spin }.new
def anonymous.own = spin

puts "ready"
$stdout.flush
loop do
  Shop::Cart.new.tax
  Shop::Taxed.rate
  Shop::Cart.new.total
  Shop::Cart.open
  Shop::Item.new.net
  Shop::Late.new.named_late
  anonymous.unnamed
  anonymous.own
end
