// Package socket provides non-blocking sockets on raw descriptors, and the schedulers for the tasks
// that use them.
//
// No method of Conn blocks. A task attaches one Waiter to all its connections, does the I/O that is
// possible, and waits.
//
// Each scheduler is one thread that repeats a round: it runs the ready tasks, applies the changes of
// their connections, and polls for events. The back end decides how the bytes move:
//
//   - With epoll or kqueue, each read and write is a system call.
//   - With io_uring, one system call sends the small messages of a whole round, and receives the next
//     ones. Bulk transfers, listeners and dials still use epoll.
//
// Small messages pass through a connection's input and output buffers. To a caller, the two buffers behave like the kernel's socket buffers, so no other package depends
// on the back end.
//
// No other package of the binary uses unsafe.
package socket
