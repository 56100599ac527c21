"""Train a small network through a KernelHead, so that two numbers describe each of scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits

from examples.figures import panels, save
from wellposed.nn import KernelHead

torch.manual_seed(0)
images, labels = map(torch.as_tensor, load_digits(return_X_y=True))
X, Y, train, test = images.float() / 16, torch.eye(10)[labels], slice(1300), slice(1300, None)
network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
head = KernelHead(penalty=1e-2)
optimizer = torch.optim.Adam([*network.parameters(), *head.parameters()], lr=0.005)


@torch.no_grad()
def show(axes, title):
    head.fit(network(X[train]), Y[train])
    points = network(X[test])
    accuracy = (head(points).argmax(dim=1) == labels[test]).float().mean()
    for digit in range(10):
        axes.scatter(*points[labels[test] == digit].T, marker=f"${digit}$", s=22, linewidths=0.3)
    axes.set(title=f"{title}: {accuracy:.0%} of new digits right", xticks=[], yticks=[])


figure, (before, curve, after) = panels(3)
show(before, "Before")
losses = []
for _ in range(400):
    # The head is fitted to one half of a batch, and judged on the other.
    seen, unseen = torch.randperm(train.stop)[:256].chunk(2)
    loss = (head(network(X[seen]), Y[seen], network(X[unseen])) - Y[unseen]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
curve.semilogy(losses)
curve.set(xlabel="Step", ylabel="Mean squared error")
show(after, "After")
save(figure, "kernel_head")
