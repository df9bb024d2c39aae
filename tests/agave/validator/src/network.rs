//! Two network namespaces with one link between them, and no route to anywhere else.

use std::net::Ipv4Addr;

use sigverify_testkit::{Namespace, shell, wait_until_up};

/// The address of the validator's host, where the daemon and the guard run too.
pub const HOST: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 2);

pub struct Network {
    host: Namespace,
    _clients: Namespace,
}

impl Network {
    /// Moves this thread to the clients' namespace, which owns all of 10.9.1.0/24 and 10.9.2.0/23.
    pub(crate) fn enter() -> Self {
        let [host, clients] = [(); 2].map(|()| Namespace::new().expect("these tests need root"));
        host.enter();
        shell(&format!(
            "ip link add wire type veth peer wire netns {}
             ip link set lo up; ip link set wire up
             ip address add {HOST}/16 dev wire",
            clients.pid()
        ));
        clients.enter();
        shell(
            "ip link set lo up; ip link set wire up
             ip address add 10.9.0.1/16 dev wire
             ip route add local 10.9.1.0/24 dev lo
             ip route add local 10.9.2.0/23 dev lo",
        );
        wait_until_up("wire");
        Self {
            host,
            _clients: clients,
        }
    }

    pub(crate) fn client_address(number: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 9, 1, number)
    }

    /// One of 512 more.
    pub(crate) fn crowd_address(number: u16) -> Ipv4Addr {
        (Ipv4Addr::new(10, 9, 2, 0).to_bits() + u32::from(number)).into()
    }

    /// The words that run a program on the validator's host. The kernel kills that program
    /// when the test's thread ends, even if the test itself is killed.
    pub fn on_host(&self) -> String {
        format!(
            "nsenter --net=/proc/{}/ns/net setpriv --pdeathsig KILL",
            self.host.pid()
        )
    }
}
