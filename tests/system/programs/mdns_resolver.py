"""A bare mDNS client. Usage: mdns_resolver.py OWN_ADDRESS ask | await-goodbye

`ask` sends one query from a port of its own, and prints who answers it there. `await-goodbye` waits for the service's
pointer with a lifetime of 0.
"""

import socket
import struct
import sys

GROUP = ("224.0.0.251", 5353)
SERVICE = b"\x0a_tegralens\x04_udp\x05local\x00"
POINTER_IN_INTERNET = struct.pack(">HH", 12, 1)


def ask(link: socket.socket) -> None:
    query = struct.pack(">6H", 4711, 0, 1, 0, 0, 0) + SERVICE + POINTER_IN_INTERNET
    link.sendto(query, GROUP)
    answer, (address, _) = link.recvfrom(9000)
    assert answer[:2] == query[:2] and answer[12:].startswith(query[12:]), answer
    print(address)


def await_goodbye(link: socket.socket, own_address: bytes) -> None:
    link.bind(GROUP)
    link.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(GROUP[0]) + own_address)
    print("listening", flush=True)
    while SERVICE + POINTER_IN_INTERNET + bytes(4) not in link.recv(9000):
        pass
    print("goodbye")


def main() -> None:
    own_address = socket.inet_aton(sys.argv[1])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as link:
        link.settimeout(60)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        link.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, own_address)
        if sys.argv[2] == "ask":
            ask(link)
        else:
            await_goodbye(link, own_address)


if __name__ == "__main__":
    main()
