//! A client of QEMU's NBD server, through which backups read disks and restores write them. Only writes are under way
//! several at a time. A guest may have taken its QEMU over, so no length that the server states is trusted.

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

const SERVER_MAGIC: &[u8; 16] = b"NBDMAGICIHAVEOPT";
const FIXED_NEWSTYLE_NO_ZEROES: u32 = 3;
const LONGEST_OPTION_REPLY: u32 = 8 << 10;
/// QEMU sends at most 1 MiB of extents in one reply.
const LONGEST_STATUS_REPLY: u32 = 2 << 20;
const LONGEST_STATUS_REQUEST: u64 = 1 << 31;
/// These keep the server busy while the next block is being unpacked.
const WRITES_UNDER_WAY: usize = 8;

const ALLOCATION: &str = "base:allocation";
const READS_AS_ZEROS: u32 = 2;
const IS_DIRTY: u32 = 1;

mod option {
    pub const GO: u32 = 7;
    pub const STRUCTURED_REPLY: u32 = 8;
    pub const SET_META_CONTEXT: u32 = 10;
    pub const ACK: u32 = 1;
    pub const INFO: u32 = 3;
    pub const META_CONTEXT: u32 = 4;
    pub const IS_ERROR: u32 = 1 << 31;
}

mod command {
    pub const MAGIC: u32 = 0x2560_9513;
    pub const READ: u16 = 0;
    pub const WRITE: u16 = 1;
    pub const DISCONNECT: u16 = 2;
    pub const FLUSH: u16 = 3;
    pub const BLOCK_STATUS: u16 = 7;
    /// The data comes in one piece, with no holes.
    pub const DO_NOT_FRAGMENT: u16 = 4;
}

mod reply {
    pub const SIMPLE: u32 = 0x6744_6698;
    pub const STRUCTURED: u32 = 0x668e_33ef;
    pub const IS_LAST: u16 = 1;
    pub const NONE: u16 = 0;
    pub const DATA: u16 = 1;
    pub const BLOCK_STATUS: u16 = 5;
    pub const IS_ERROR: u16 = 1 << 15;
}

type Stream = BufReader<UnixStream>;

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "QEMU has broken the NBD protocol")
}

fn take<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn take_u32(from: &mut impl Read) -> io::Result<u32> {
    take(from).map(u32::from_be_bytes)
}

fn take_up_to(from: &mut impl Read, length: u32, limit: u32) -> io::Result<Vec<u8>> {
    if length > limit {
        return Err(garbled());
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Sends an option, and returns the type and the data of each reply before the last.
fn negotiate(stream: &mut Stream, option: u32, data: &[u8]) -> io::Result<Vec<(u32, Vec<u8>)>> {
    stream.get_mut().write_all(&[&SERVER_MAGIC[8..], &option.to_be_bytes(), &counted(data)].concat())?;
    let mut replies = Vec::new();
    while replies.len() < 16 {
        take::<12>(stream)?;
        let (kind, length) = (take_u32(stream)?, take_u32(stream)?);
        let data = take_up_to(stream, length, LONGEST_OPTION_REPLY)?;
        match kind {
            option::ACK => return Ok(replies),
            _ if kind & option::IS_ERROR != 0 => {
                return Err(io::Error::other(String::from_utf8_lossy(&data)));
            }
            _ => replies.push((kind, data)),
        }
    }
    Err(garbled())
}

struct Connection {
    stream: Stream,
    unanswered_writes: usize,
}

impl Connection {
    fn send(&mut self, (flags, command): (u16, u16), range: Range<u64>, data: &[u8]) -> io::Result<()> {
        let length = u32::try_from(range.end - range.start).map_err(io::Error::other)?;
        // The offset also serves as the request's cookie.
        let offset = range.start.to_be_bytes();
        let (flags, command, length) = (flags.to_be_bytes(), command.to_be_bytes(), length.to_be_bytes());
        let header = [&command::MAGIC.to_be_bytes()[..], &flags, &command, &offset, &offset, &length];
        self.stream.get_mut().write_all(&header.concat())?;
        self.stream.get_mut().write_all(data)
    }

    fn await_writes(&mut self, down_to: usize) -> io::Result<()> {
        while self.unanswered_writes > down_to {
            read_reply(&mut self.stream, &mut |_, _, _| Err(garbled()))?;
            self.unanswered_writes -= 1;
        }
        Ok(())
    }
}

pub struct Nbd {
    connection: Mutex<Connection>,
    size: u64,
    /// The ids that the server has given to the two kinds of block status.
    allocation: u32,
    bitmap: Option<u32>,
}

impl Nbd {
    /// `bitmap` names a dirty bitmap that the export must have.
    pub fn open(socket: UnixStream, export: &str, bitmap: Option<&str>) -> io::Result<Self> {
        let mut stream = BufReader::new(socket);
        if take::<18>(&mut stream)?[..16] != *SERVER_MAGIC {
            return Err(garbled());
        }
        stream.get_mut().write_all(&FIXED_NEWSTYLE_NO_ZEROES.to_be_bytes())?;
        negotiate(&mut stream, option::STRUCTURED_REPLY, &[])?;

        let bitmap = bitmap.map(|name| format!("qemu:dirty-bitmap:{name}"));
        let wanted: Vec<_> = [Some(ALLOCATION), bitmap.as_deref()].into_iter().flatten().collect();
        let mut query = [counted(export.as_bytes()), (wanted.len() as u32).to_be_bytes().into()].concat();
        query.extend(wanted.iter().flat_map(|name| counted(name.as_bytes())));
        let offered = negotiate(&mut stream, option::SET_META_CONTEXT, &query)?;
        let id_of = |name: &str| {
            let mut contexts = offered
                .iter()
                .filter(|(kind, _)| *kind == option::META_CONTEXT)
                .filter_map(|(_, data)| data.split_first_chunk());
            let found = contexts.find(|(_, offered)| *offered == name.as_bytes());
            found
                .map(|(id, _)| u32::from_be_bytes(*id))
                .ok_or_else(|| io::Error::other(format!("QEMU does not offer {name}")))
        };
        let (allocation, bitmap) = (id_of(ALLOCATION)?, bitmap.as_deref().map(id_of).transpose()?);

        let infos = negotiate(&mut stream, option::GO, &[counted(export.as_bytes()), vec![0, 0]].concat())?;
        let mut of_export = infos
            .iter()
            .filter(|(kind, _)| *kind == option::INFO)
            .filter_map(|(_, data)| data.strip_prefix(&[0, 0]));
        let size = u64::from_be_bytes(take(&mut of_export.next().ok_or_else(garbled)?)?);
        let connection = Mutex::new(Connection { stream, unanswered_writes: 0 });
        Ok(Self { connection, size, allocation, bitmap })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Sends a request, and gives `chunk` the type and the length of each chunk of the reply that carries something.
    fn ask(
        &self,
        request: (u16, u16),
        range: Range<u64>,
        mut chunk: impl FnMut(&mut Stream, u16, u32) -> io::Result<()>,
    ) -> io::Result<()> {
        self.exchange(|connection| {
            connection.await_writes(0)?;
            connection.send(request, range, &[])?;
            read_reply(&mut connection.stream, &mut chunk)
        })
    }

    fn exchange(&self, steps: impl FnOnce(&mut Connection) -> io::Result<()>) -> io::Result<()> {
        let connection = &mut *self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        // The rest of a failed reply must not be taken for the next one.
        steps(connection).map_err(|error| {
            drop(connection.stream.get_ref().shutdown(std::net::Shutdown::Both));
            match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                    io::Error::other("its QEMU has ended")
                }
                _ => error,
            }
        })
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut is_filled = false;
        let range = offset..offset + buffer.len() as u64;
        self.ask((command::DO_NOT_FRAGMENT, command::READ), range, |stream, kind, length| {
            if kind != reply::DATA
                || length as usize != buffer.len() + 8
                || take(stream)? != offset.to_be_bytes()
            {
                return Err(garbled());
            }
            is_filled = true;
            stream.read_exact(buffer)
        })?;
        if is_filled { Ok(()) } else { Err(garbled()) }
    }

    /// It does not wait for the server's answer, so a later call may fail in its place. Writes must not overlap.
    pub fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.exchange(|connection| {
            connection.await_writes(WRITES_UNDER_WAY - 1)?;
            connection.unanswered_writes += 1;
            connection.send((0, command::WRITE), offset..offset + data.len() as u64, data)
        })
    }

    /// Waits for every write, flushes, and hangs up.
    pub fn finish(&self) -> io::Result<()> {
        self.ask((0, command::FLUSH), 0..0, |_, _, _| Err(garbled()))?;
        self.exchange(|connection| connection.send((0, command::DISCONNECT), 0..0, &[]))
    }

    /// Where the disk may hold anything but zeros, widened to multiples of `unit`.
    pub fn data(&self, unit: u64) -> io::Result<Vec<Range<u64>>> {
        let look = || self.ranges(self.allocation, unit, |flags| flags & READS_AS_ZEROS == 0);
        // If a guest discards a cluster while QEMU is answering for it, the answer can be that of the disk as it is now.
        // By the next look the old cluster has been set aside, and that happens only once.
        let mut both = [look()?, look()?].concat();
        both.sort_by_key(|range| range.start);
        let mut merged = Vec::new();
        for range in both {
            push_merged(&mut merged, range);
        }
        Ok(merged)
    }

    /// Where the export's dirty bitmap is set, widened to multiples of `unit`. `None` if it has none.
    pub fn changes(&self, unit: u64) -> io::Result<Option<Vec<Range<u64>>>> {
        self.bitmap.map(|bitmap| self.ranges(bitmap, unit, |flags| flags & IS_DIRTY != 0)).transpose()
    }

    fn ranges(&self, context: u32, unit: u64, is_meant: fn(u32) -> bool) -> io::Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        let mut offset = 0;
        while offset < self.size {
            let asked = offset..self.size.min(offset + LONGEST_STATUS_REQUEST);
            let mut extents = Vec::new();
            self.ask((0, command::BLOCK_STATUS), asked.clone(), |stream, kind, length| {
                let data = take_up_to(stream, length, LONGEST_STATUS_REPLY)?;
                let (id, rest) =
                    data.split_first_chunk().filter(|_| kind == reply::BLOCK_STATUS).ok_or_else(garbled)?;
                if u32::from_be_bytes(*id) == context {
                    extents = rest.to_vec();
                }
                Ok(())
            })?;
            for mut extent in extents.chunks_exact(8) {
                let end = self.size.min(offset + u64::from(take_u32(&mut extent)?));
                if is_meant(take_u32(&mut extent)?) && end > offset {
                    push_merged(&mut ranges, offset / unit * unit..self.size.min(end.next_multiple_of(unit)));
                }
                offset = end;
            }
            if offset == asked.start {
                return Err(garbled());
            }
        }
        Ok(ranges)
    }
}

fn push_merged(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end >= range.start => last.end = last.end.max(range.end),
        _ => ranges.push(range),
    }
}

fn read_reply(
    stream: &mut Stream,
    chunk: &mut impl FnMut(&mut Stream, u16, u32) -> io::Result<()>,
) -> io::Result<()> {
    // NBD's error numbers are those of Linux.
    let error = |number: u32| io::Error::from_raw_os_error(number.cast_signed());
    loop {
        match take_u32(stream)? {
            reply::SIMPLE => {
                let number = take_u32(stream)?;
                take::<8>(stream)?;
                return if number == 0 { Ok(()) } else { Err(error(number)) };
            }
            reply::STRUCTURED => {}
            _ => return Err(garbled()),
        }
        let (flags, kind) = (u16::from_be_bytes(take(stream)?), u16::from_be_bytes(take(stream)?));
        take::<8>(stream)?;
        let length = take_u32(stream)?;
        match kind {
            reply::NONE => {}
            _ if kind & reply::IS_ERROR != 0 => return Err(error(take_u32(stream)?)),
            _ => chunk(stream, kind, length)?,
        }
        if flags & reply::IS_LAST != 0 {
            return Ok(());
        }
    }
}
