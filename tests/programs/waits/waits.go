// Scenarios in which the threads of a Go program wait. README.md describes the commands.
//
// A goroutine keeps its thread only while it is in a system call, so these use blocking descriptors.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const workerCount = 4

func checkError(err error) {
	if err != nil && err != syscall.EINTR {
		log.Fatal(err)
	}
}

func startLoop(function func()) {
	go func() {
		for {
			function()
		}
	}()
}

//go:noinline
func updateLockedFile(fd int) {
	checkError(syscall.Flock(fd, syscall.LOCK_EX))
	time.Sleep(50 * time.Millisecond)
	checkError(syscall.Flock(fd, syscall.LOCK_UN))
	time.Sleep(time.Millisecond)
}

func startLock() {
	for i := 0; i < workerCount; i++ {
		fd, err := syscall.Open("lock", syscall.O_RDWR|syscall.O_CREAT, 0o600)
		checkError(err)
		startLoop(func() { updateLockedFile(fd) })
	}
}

//go:noinline
func callUpstream(fd int) {
	buffer := []byte{'?'}
	_, err := syscall.Write(fd, buffer)
	checkError(err)
	_, err = syscall.Read(fd, buffer)
	checkError(err)
}

func startUpstream(portText string) {
	port, err := strconv.Atoi(portText)
	checkError(err)
	for i := 0; i < workerCount; i++ {
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		checkError(err)
		checkError(syscall.Connect(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}))
		startLoop(func() { callUpstream(fd) })
	}
}

func startIdle() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	checkError(err)
	startLoop(func() { listener.Accept() })
	startLoop(func() { time.Sleep(50 * time.Millisecond) })
	runtime.GC()
}

func main() {
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		switch command := strings.Fields(input.Text()); command[0] {
		case "lock":
			startLock()
		case "upstream":
			startUpstream(command[1])
		case "idle":
			startIdle()
		default:
			log.Fatal("unknown scenario: ", command[0])
		}
		fmt.Println("started")
	}
}
