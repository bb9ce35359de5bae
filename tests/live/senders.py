"""Senders of video on loopback, which can drop out and come back."""

import io
import socket
import threading
from contextlib import contextmanager

import av
import numpy as np

RATE = 25
DATAGRAM = 7 * 188  # whole packets of a transport stream


def packets(frames, first=0):
    """A transport stream, in about one piece for each frame. Its stamps begin at frame `first`."""
    out, ends = io.BytesIO(), [0]
    with av.open(out, "w", format="mpegts", options={"flush_packets": "1"}) as container:
        stream = container.add_stream("mpeg2video", RATE, options={"b": "4M", "g": "4"})
        stream.width = stream.height = 128
        for number, pixels in enumerate(frames, first):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="gray")
            picture.pts = number
            container.mux(stream.encode(picture))
            ends.append(out.tell())
        container.mux(stream.encode())
    content = out.getvalue()
    return [content[a:b] for a, b in zip(ends, [*ends[1:], len(content)], strict=True)]


class UdpSender:
    def __init__(self):
        with socket.socket(type=socket.SOCK_DGRAM) as free:
            free.bind(("127.0.0.1", 0))
            self._to = free.getsockname()
        self.address = f"udp://127.0.0.1:{self._to[1]}"
        self._stop, self._thread = threading.Event(), None

    def play(self, frames):
        """Send these forth and back, as a sender that has just started. With none, it is gone."""
        if self._thread:
            self._stop.set()
            self._thread.join()
            self._stop.clear()
        pieces = packets([*frames, *frames[::-1]]) if frames else []
        self._thread = threading.Thread(target=self._send, args=(pieces,))
        self._thread.start()

    def _send(self, pieces):
        with socket.socket(type=socket.SOCK_DGRAM) as out:
            while pieces:
                for piece in pieces:
                    for at in range(0, len(piece), DATAGRAM):
                        out.sendto(piece[at : at + DATAGRAM], self._to)
                    if self._stop.wait(1 / RATE):
                        return


@contextmanager
def sending_udp(frames):
    sender = UdpSender()
    sender.play(frames)
    try:
        yield sender
    finally:
        sender.play([])


@contextmanager
def serving_tcp(answer):
    """Yields its host and port. `answer` is given each connection and its number, from 0."""

    def serve():
        for number in range(1000):
            with listener.accept()[0] as connection:
                if done.is_set():
                    return
                answer(connection, number)

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            done.set()
            socket.create_connection(listener.getsockname()).close()
            thread.join(30)


def answer_rtsp(connection, pieces):
    """Serve one session, with the transport stream in RTP on the same connection."""
    description = b"v=0\r\ns=probe\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
    with connection.makefile("rb") as requests:
        method = b""
        while method != b"PLAY":
            if not (lines := list(iter(lambda: requests.readline().strip(), b""))):
                return
            method, fields = lines[0].split()[0], dict(x.split(b": ", 1) for x in lines[1:])
            status, more, body = b"200 OK", b"", b""
            if method == b"DESCRIBE":
                body = description
            elif method == b"SETUP" and b"TCP" not in fields[b"Transport"]:
                status = b"461 Unsupported Transport"
            elif method == b"SETUP":
                more = b"Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            head = b"RTSP/1.0 %s\r\nCSeq: %s\r\n%s" % (status, fields[b"CSeq"], more)
            connection.sendall(head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    content = b"".join(pieces)
    for number, at in enumerate(range(0, len(content), DATAGRAM)):
        packet = b"\x80\x21" + number.to_bytes(2) + bytes(8) + content[at : at + DATAGRAM]
        connection.sendall(b"$\0" + len(packet).to_bytes(2) + packet)
